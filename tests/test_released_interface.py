"""The names, options, JSON keys and files of release 0.1.1, which wrote every fixture used here."""

import json
import pkgutil
import shutil

import minari
import pytest
import typer
from sb3_contrib import MaskablePPO

from farkle_agents import load
from farkle_agents.cli import app
from farkle_env import Positions, State
from helpers import STORED

DOCUMENTED_NAMES = {
    "farkle_env": "State Move Rules Pool Positions BatchAgent AllSeatsEnv aec_env score observation_names Agent "
    "PRESETS load_rules as_agent FarkleError AgentError IllegalMoveError Positions.of Pool.add Pool.remove",
    "farkle_env:State": "over moves after after_roll outcomes win_shares observation action_mask move_of action_of "
    "to_json from_json",
    "farkle_env:BatchAgent": "act check choose name actions rules players",
    "farkle_env.wrappers": "MaskInObservation ExactInfo VectorMaskInObservation VectorExactInfo",
    "farkle_env.solver": "solve",
    "farkle_env.solver:Solution": "opening_value value values move_values best_actions action_values",
    "farkle_env.envs.single": "FarkleEnv.fork FarkleEnv.feed_dice FarkleEnv.state FarkleEnv.action_masks FarkleSoloEnv",
    "farkle_env.envs.vector": "FarkleVectorEnv FarkleSoloVectorEnv",
    "farkle_env.envs.aec": "FarkleAECEnv.position",
    "farkle_agents": "load as_agent evaluate tournament",
    "farkle_agents.datasets": "write_dataset",
    "farkle_agents.games.records": "read_records write_records record_games GameRecord.steps",
    "farkle_agents.players.shipped": "MODELS",
    "farkle_agents.training.learner": "load_ppo model_of",
    "farkle_agents.training.config": "TrainConfig",
    "farkle_agents.training.trainer": "train",
    "farkle_agents.training.vec_env": "FarkleVecEnv",
}
COMMANDS = [json.loads(line) for line in (STORED / "commands.jsonl").read_text().splitlines()]
# Their values depend on the interval method, on which decisions count, or on the machine. Their keys must remain.
UNPINNED_VALUES = {"interval", "adjusted", "optimal_share", "per_decision", "standings", "comparisons", "path", "out"}


def assert_contains(actual, expected, compare_values=True, path=""):
    """Assert that `actual` has every key of `expected`, at any depth, with an equal value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}/{key}"
            assert_contains(actual[key], value, compare_values and key not in UNPINNED_VALUES, f"{path}/{key}")
    elif isinstance(expected, list):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            # Rounding errors decide which of several moves with the same regret is the last to be listed.
            is_cutoff = path.endswith("/worst") and index == len(expected) - 1
            assert_contains(actual_item, expected_item, compare_values and not is_cutoff, f"{path}/{index}")
            assert not is_cutoff or actual_item["regret"] == pytest.approx(expected_item["regret"], abs=1e-5)
    elif compare_values:
        assert actual == (pytest.approx(expected, abs=1e-5) if isinstance(expected, float) else expected), path


@pytest.mark.parametrize("parent", DOCUMENTED_NAMES)
def test_documented_names_resolve(parent):
    separator = "." if ":" in parent else ":"
    for name in DOCUMENTED_NAMES[parent].split():
        pkgutil.resolve_name(parent + separator + name)  # raises AttributeError for a missing name


def test_commands_keep_released_options():
    commands = typer.main.get_command(app).commands
    for name, expected in json.loads((STORED / "options.json").read_text()).items():
        options = {
            option for parameter in commands[name].params for option in parameter.opts + parameter.secondary_opts
        }
        assert options >= set(expected), name


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command["arguments"][0])
def test_json_output_keeps_keys_and_values(command, farkle, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    shutil.copy(STORED / "games.jsonl", tmp_path)
    exit_code, output, _ = farkle(*command["arguments"], "--json")
    assert exit_code == 0
    assert_contains(json.loads(output), command["output"])


@pytest.mark.parametrize("dataset_id", ["farkle/small-v0", "farkle/solo-v0"])
def test_stored_dataset_replays_in_recovered_environment(dataset_id, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(shutil.copytree(STORED / "datasets", tmp_path / "datasets")))
    dataset = minari.load_dataset(dataset_id)
    env, episode = dataset.recover_environment(), dataset[0]
    (metadata,) = dataset.storage.get_episode_metadata([0])
    observations = [env.reset(seed=int(metadata["seed"]))[0], *(env.step(action)[0] for action in episode.actions)]
    assert (episode.observations == observations).all()


def test_stored_fine_tuning_zip_loads_in_sb3():
    lines = (STORED / "positions.jsonl").read_text().splitlines()
    positions = Positions.of(State.from_json(json.dumps(json.loads(line)["state"])) for line in lines)
    ppo = MaskablePPO.load(STORED / "fine-tuned.zip")
    actions, _ = ppo.predict(positions.observations(), deterministic=True)
    assert (actions == load(STORED / "run").act(positions)).all()
