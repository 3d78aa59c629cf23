import json
import subprocess
import sys
from pathlib import Path

import minari
import numpy as np
import pytest

from farkle_agents.datasets import write_dataset
from farkle_env import IllegalMoveError
from helpers import SHORT_RULES


@pytest.fixture(autouse=True)
def datasets_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


@pytest.mark.parametrize("options", [["--against", "random"], ["--players", 1, "--actions", "compact"]])
def test_dataset_replays_in_recovered_environment(options, farkle):
    command = ["dataset", "optimal", "--id", "farkle/best-v0", "--games", 260, "--values", *options]
    command += ["--rules", json.dumps(SHORT_RULES)]
    assert farkle(*command)[0] == 0
    dataset = minari.load_dataset("farkle/best-v0")
    env, indices = dataset.recover_environment(), [0, 100, 259]
    assert dataset.total_episodes == 260 and list(minari.list_local_datasets()) == ["farkle/best-v0"]
    for episode, metadata in zip(
        dataset.iterate_episodes(indices), dataset.storage.get_episode_metadata(indices), strict=True
    ):
        assert (env.reset(seed=metadata["seed"])[0] == episode.observations[0]).all()
        for step, action in enumerate(episode.actions):
            observation, reward, terminated, _, info = env.step(action)
            assert (observation == episode.observations[step + 1]).all()
            assert (info["action_mask"] == episode.infos["action_mask"][step + 1]).all()
            assert (reward, terminated) == (episode.rewards[step], episode.terminations[step])
            values = episode.infos["action_values"][step]
            assert values[action] == pytest.approx(np.nanmax(values))
            assert values[episode.infos["optimal_action"][step]] == pytest.approx(values[action])
            assert episode.infos["regret"][step + 1] == pytest.approx(0, abs=1e-3)
        assert terminated
    exit_code, _, stderr = farkle(*command)
    assert exit_code == 2 and "already exists" in stderr


def test_relative_datasets_path_is_supported(farkle, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "here")
    assert farkle("dataset", "random", "--id", "few-v0", "--games", 2)[0] == 0
    assert minari.load_dataset("few-v0").total_episodes == 2


def test_failure_leaves_no_dataset(datasets_root):
    with pytest.raises(IllegalMoveError):
        write_dataset(lambda observation, mask: 0, "bad-v0", 3)
    assert not list(datasets_root.iterdir())


def test_staging_directory_is_deleted_only_after_its_process_dies(datasets_root):
    datasets_root.mkdir()
    program = (
        "import sys, pathlib; from farkle_agents.output_paths import create_staging_directory\n"
        "with create_staging_directory(pathlib.Path(sys.argv[1])) as path: print(path, flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", program, datasets_root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        staging_directory = Path(process.stdout.readline().strip())
        write_dataset("random", "first-v0", 1)
        assert staging_directory.is_relative_to(datasets_root) and staging_directory.is_dir()
        process.kill()
    write_dataset("random", "second-v0", 1)
    assert sorted(path.name for path in datasets_root.iterdir()) == ["first-v0", "second-v0"]


def test_agent_outside_compact_encoding_is_rejected_by_name(farkle, datasets_root):
    exit_code, _, stderr = farkle("dataset", "random", "--id", "farkle/random-v0", "--actions", "compact")
    assert exit_code == 2 and "agent 'random'" in stderr and "--actions keeps" in stderr
    assert not list(datasets_root.iterdir())


@pytest.mark.parametrize("dataset_id", ["../stdout-v0", "no-version", "/tmp/x-v0", ""])
def test_invalid_id_is_rejected(dataset_id, farkle):
    exit_code, _, stderr = farkle("dataset", "random", "--id", dataset_id)
    assert exit_code == 2 and "must have the form" in stderr
