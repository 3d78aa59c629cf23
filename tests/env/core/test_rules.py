import pytest

from farkle_env import PRESETS, FarkleError, Rules, load_rules

EXPECTED_RULES = Rules(
    preset="kcd", target=12_000, ending="last_chance", four_alike="x3", four_and_pair=True, min_bank=300
)
CANONICAL_YAML = "preset: kcd\ntarget: 12000\nending: last_chance\nfour_alike: x3\nfour_and_pair: true\nmin_bank: 300\n"


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML.encode(),
        CANONICAL_YAML.encode("utf-8-sig"),
        CANONICAL_YAML.encode("utf-16"),
        CANONICAL_YAML.replace("\n", "\r\n\r\n").encode(),
        CANONICAL_YAML.upper().encode(),
        CANONICAL_YAML.replace("12000", "12,000").encode(),
        CANONICAL_YAML.replace("12000", "12 000").encode(),
        CANONICAL_YAML.replace("12000", "1.2e4").encode(),
        CANONICAL_YAML.replace("300", "0300").encode(),
        CANONICAL_YAML.replace("_", "-").replace("true", "yes").encode(),
        CANONICAL_YAML.replace("x3", "\N{MULTIPLICATION SIGN}3").encode(),
        f"---\n# my rules\nformat: 1\n{CANONICAL_YAML}".encode(),
    ],
)
def test_yaml_variants_load_equal_rules(tmp_path, content):
    (tmp_path / "rules.yaml").write_bytes(content)
    assert load_rules(tmp_path / "rules.yaml") == EXPECTED_RULES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("targt: 500", "Did you mean 'target'"),
        ("target: 500\nTarget: 600", "'Target' is given twice"),
        ("target: 525", "target: must be a multiple of 50"),
        ("target: 50.000", "ambiguous"),
        ("target: 0", "target"),
        ("score_floor: 50", "score_floor"),
        ("preset: zilsh", "Did you mean 'zilch'"),
        ("ending: imediate", "Did you mean 'immediate'"),
        ("four_alike: double", "such as x2"),
        ("# nothing", "is empty"),
        ("format: 2", "Upgrade"),
        ("target:500", "space after the colon"),
        ("target: [500", "not valid YAML"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        ("a: " + "[" * 5_000, "nested"),
        ("#" * 70_000, "too large"),
        ("target: !!python/object/apply:os.getpid []", "target"),
    ],
    ids=lambda value: value[:25],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, text, message):
    (tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(FarkleError, match=message) as error_info:
        load_rules(tmp_path / "rules.yaml")
    assert "rules.yaml" in str(error_info.value)


def test_rules_default_to_lite_and_round_trip_through_spec():
    assert load_rules({"target": 4_000}).get_differences(load_rules("LITE")) == {"target": 4_000}
    assert load_rules(EXPECTED_RULES.to_spec()) == EXPECTED_RULES


@pytest.mark.parametrize("rules", ["lyte", "missing.yaml", 7, {"target": True}, {"target": 10**30}, "x" * 5_000])
def test_invalid_arguments_are_rejected(rules):
    with pytest.raises(FarkleError):
        load_rules(rules)


@pytest.mark.parametrize("name", PRESETS)
def test_preset_equals_its_validated_fields(name):
    preset, expected = load_rules(name), Rules(preset=name)
    assert preset == expected and hash(preset) == hash(expected)
    assert preset.model_dump_json() == expected.model_dump_json()
    assert list(preset) == list(expected.model_dump().items())
