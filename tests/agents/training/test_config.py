import pytest

from farkle_agents.training.config import TrainConfig, read_config
from helpers import ROOT


def test_repository_configs_are_valid():
    configs = {path.stem: read_config(path) for path in (ROOT / "configs").glob("*.yaml")}
    assert configs["default"] == TrainConfig()
    assert (configs["solo"].players, configs["four-players"].players, configs["keeps"].actions) == (1, 4, "keeps")
    assert not any("optimal" in config.opponents for config in configs.values())


def test_read_config_normalizes_keys_and_numbers(tmp_path):
    (tmp_path / "house.yaml").write_text("target: 4,000")
    text = "Learning-Rate: 3e-4\r\n\r\nSTEPS: 2e6\r\nactions: Keeps\r\nopponents: heuristic\r\nrules: house.yaml\r\n"
    (tmp_path / "config.yaml").write_bytes(text.encode("utf-8-sig"))
    expected = {"learning_rate": 0.0003, "steps": 2_000_000, "actions": "keeps", "opponents": ["heuristic"]}
    assert read_config(tmp_path / "config.yaml") == TrainConfig(**expected, rules={"target": 4_000})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: 1e-3", "Did you mean 'learning_rate'"),
        ("learning_rate: nan", "learning_rate"),
        ("opponents:", "has no value"),
        ("rules:", "unknown preset"),
        ("batch_size: 1000", "must divide"),
        ("games: 262144\nrollout_steps: 512", "limit"),
        ("rules: {targt: 50}", "Did you mean 'target'"),
        ("opponents: [maxscore]", "Did you mean 'max-score'"),
        ("opponents: [{maxscore: 3, random: 1}]", "Did you mean 'max-score'"),
        ("opponents: [{max-score: -3, random: 1}]", "max-score: must be greater than or equal to 0"),
        ("opponents: [{max-score: nan, random: 1}]", "max-score: must be a finite number"),
        ("opponents: [{max-score, random}]", "max-score: must be a valid number"),
        ("opponents: [{max-score: 0, random: 0}]", "weight above 0"),
        ("opponents: [{random: 1, random: 2}]", "given twice"),
        ("opponents: [max-score: 3, random: 1]", "two or more agents"),
        ("opponents:\n- search: 500", "two or more agents"),
        ("opponents: [{bot.py:play: 0, random: 1}]", "never runs code"),
        ("opponents: [random, {random: 1, json:loads: 1}]", "never runs code"),
        ("format: 99", "Upgrade"),
    ],
)
def test_invalid_config_creates_no_run_directory(text, message, farkle, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    exit_code, _, stderr = farkle("train", "config.yaml", "--out", "run", "--steps", 1)
    assert exit_code == 2 and message in stderr and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "opponents: [{threshold:1,000: 3, runs/My-Run 2: 0.5}]",
        "opponents: {runs/My-Run 2: 5e-1, 'threshold:1,000': 3}",
        "opponents:\n  - threshold:1,000: 3\n    runs/My-Run 2: .5",
    ],
)
def test_opponent_pool_keeps_names_and_round_trips(text, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(text)
    config = read_config(path)
    assert config.players == 2
    assert list(config.opponents[0].items()) == [("runs/My-Run 2", 0.5), ("threshold:1,000", 3)]
    path.write_text(config.to_yaml())
    assert read_config(path) == config
