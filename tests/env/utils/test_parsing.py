import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from farkle_agents import load
from farkle_agents.players.scripted import Threshold
from farkle_agents.players.search import Search
from farkle_agents.training.config import read_config
from farkle_env import FarkleError, State, load_rules
from farkle_env._utils import parse_integer, parse_integer_list

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


@pytest.fixture
def parse_config(tmp_path):
    def parse_text(text):
        (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return read_config(tmp_path / "config.yaml")

    return parse_text


@given(st.integers(-(10**25), 10**25), st.sampled_from(["", ",", "_", " ", "'", NO_BREAK_SPACE]))
def test_formatted_integers_round_trip(number, separator):
    assert parse_integer("count", f"{number:,}".replace(",", separator), -(10**25)) == number


@pytest.mark.parametrize(
    ("value", "expected"), [("1e23", 10**23), ("1.5E+3", 1_500), ("0300", 300), ("6,000.00", 6_000), (3e7, 30_000_000)]
)
def test_integers_are_parsed_exactly(value, expected):
    assert parse_integer("count", value, 0) == expected


@pytest.mark.parametrize(
    "value",
    ["0,500", "1,000 500", "1,5", "10.000", "0-5", "1.5", "1e-1", "", "9" * 5_000, True, 0.5, None],
    ids=lambda value: str(value)[:9],
)
def test_invalid_integers_are_rejected_by_name(value):
    with pytest.raises(FarkleError, match=r"^count"):
        parse_integer("count", value, -10)


def test_agent_arguments_share_integer_syntax():
    for text in ("1000", "1,000", "1 000", "1e3"):
        assert Threshold(text).points == Search(text).budget == 1_000


@pytest.mark.parametrize("agent", ["threshold", "search"])
def test_invalid_agent_arguments_are_rejected(agent):
    for text in ("1,0", "1.000", "0,500"):
        with pytest.raises(FarkleError, match=f"{agent}:N"):
            load(f"{agent}:{text}")


@given(
    st.lists(st.integers(-50, 999).map(lambda units: 50 * units), min_size=1, max_size=8),
    st.sampled_from(["{}", "{:,}"]),
    st.sampled_from([",", ", ", " ", ";"]),
)
def test_score_lists_round_trip(scores, template, separator):
    text = separator.join(map(template.format, scores))
    assert parse_integer_list(text, is_complete=lambda points: points % 50 == 0) == scores


@pytest.mark.parametrize("text", ["", "3000,,5000", "3000,050", "0,050", "3.000,5.000", "1,x"])
def test_invalid_lists_are_rejected(text):
    with pytest.raises(FarkleError, match=r"ambiguous|must be an integer"):
        parse_integer_list(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1,024]", (1_024,)),
        ("[2,048,1,024, 512]", (2_048, 1_024, 512)),
        ("[1,024,512]", (1_024, 512)),
        ("[64,128,256,64]", (64, 128, 256, 64)),
        ("[1024,512]", (1_024, 512)),
        ("[1, 500]", (1, 500)),
        ("['1,500']", (1_500,)),
        ("1,500", (1_500,)),
        ("\n- 1,500\n- 64", (1_500, 64)),
    ],
)
def test_layers_accept_thousands_separators(text, expected, parse_config):
    assert parse_config(f"layers: {text}").layers == expected


@given(st.lists(st.integers(10, 2_048), min_size=1, max_size=8))
def test_layers_without_spaces_match_standard_yaml(tmp_path_factory, layers):
    path = tmp_path_factory.getbasetemp() / "layers.yaml"
    path.write_text(f"layers: {json.dumps(layers, separators=(',', ':'))}")
    assert list(read_config(path).layers) == yaml.safe_load(path.read_text())["layers"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nlayers: [64,1,500]", "1,500 in the list on line 2 is ambiguous"),
        ("layers: [4,096]", "layers.0: must be less than or equal to 2048"),
        ("rules:\n\tpreset: kcd\n  target: 6000", "line 3: .* not tabs"),
        ("rules: {preset: kdc}", "config.yaml: rules: unknown preset 'kdc'"),
        ("seed: 1\x07", r"control character U\+0007"),
    ],
)
def test_config_errors_name_invalid_value(text, message, parse_config):
    with pytest.raises(FarkleError, match=message):
        parse_config(text)


def test_flow_collections_accept_thousands_separators(parse_config):
    config = parse_config("rules: {target: 6,000,min_bank: 1,250}\nopponents: [threshold:1,000,random]")
    assert config.rules == load_rules({"target": 6_000, "min_bank": 1_250})
    assert config.opponents == ("threshold:1,000", "random")


@pytest.mark.parametrize("space", [NO_BREAK_SPACE, "\N{NARROW NO-BREAK SPACE}", "\N{IDEOGRAPHIC SPACE}", "\t"])
def test_unicode_spaces_separate_tokens_and_are_preserved_in_values(space, parse_config):
    text = "seed: 3 # comment\n \nrules:\n  target: 6 000 \nlayers: [8, 16]\nopponents:\n- my run\n"
    config = parse_config(text.replace(" ", space))
    assert (config.seed, config.rules.target, config.layers) == (3, 6_000, (8, 16))
    assert config.opponents == (f"my{space}run",)


def test_state_json_accepts_byte_order_mark_and_rejects_invalid_keys():
    state = State((1, 5), (500, 0))
    assert State.from_json(state.to_json().encode("utf-8-sig").decode()) == state
    with pytest.raises(FarkleError, match="'player' is given twice"):
        State.from_json(state.to_json().replace("}", ', "player": 1}'))
    with pytest.raises(FarkleError, match="'round' is missing"):
        State.from_json(state.to_json().replace('"round": 0,', ""))
    with pytest.raises(FarkleError, match="too long"):
        State.from_json(state.to_json().replace("500", "5" * 5_000))
