import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from farkle_agents import evaluate
from farkle_agents.models.model_file import read_model
from farkle_agents.training import trainer
from farkle_agents.training.checkpoint import Checkpoint
from farkle_agents.training.config import TrainConfig, read_config
from farkle_agents.training.run_directory import RunDirectory
from farkle_env import FarkleError
from farkle_env._utils import open_atomically
from helpers import FARKLE_COMMAND, ROOT, SHORT_RULES, wait_until

TINY_CONFIG = TrainConfig(
    rules=SHORT_RULES,
    steps=6_144,
    games=64,
    rollout_steps=8,
    batch_size=256,
    layers=[16],
    self_play=0.5,
    checkpoint_every=1_024,
    evaluation_games=0,
    exact=False,
)


def read_model_bytes(run):
    return (run / "model.safetensors").read_bytes()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "tiny"
    trainer.train(TINY_CONFIG, run)
    return run


def test_smoke_run_learns_and_writes_all_outputs(farkle, tmp_path):
    exit_code, stdout, _ = farkle("train", ROOT / "configs/smoke.yaml", "--out", "run", "--seed", 5, "--json")
    results = {result["opponent"]: result for result in json.loads(stdout)["results"]}
    assert exit_code == 0
    assert results["threshold:300"]["interval"][0] > 0.6 and results["optimal"]["adjusted"]["win_share"] > 0.46

    run = tmp_path / "run"
    curve = list(csv.DictReader((run / "curve.csv").open()))
    assert float(curve[0]["regret"]) > 1.5 * float(curve[-1]["regret"])
    assert len(list((run / "checkpoints").iterdir())) == len(curve) == 5
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert read_config(run / "config.yaml") == read_config(ROOT / "configs/smoke.yaml").apply_overrides({"seed": 5})
    assert json.loads((run / "run.json").read_text())["versions"]["numpy"] == np.__version__
    logged = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("curve/adjusted")
    assert [event.value for event in logged] == pytest.approx([float(point["adjusted"]) for point in curve])


def test_model_depends_on_seed_and_not_on_solver(finished_run, tmp_path):
    trainer.train(TINY_CONFIG.apply_overrides({"exact": True, "curve_games": 20}), tmp_path / "exact")
    trainer.train(TINY_CONFIG.apply_overrides({"seed": 1}), tmp_path / "other")
    assert (
        read_model_bytes(tmp_path / "exact") == read_model_bytes(finished_run) != read_model_bytes(tmp_path / "other")
    )


@pytest.mark.parametrize(
    "changes",
    [{"opponents": [], "self_play": 0}, {"actions": "keeps"}, {"opponents": ["random", "heuristic", "max-score"]}],
)
def test_training_supports_other_player_counts_and_encodings(changes, tmp_path):
    config = TINY_CONFIG.apply_overrides({**changes, "steps": 2_048, "evaluation_games": 20})
    assert trainer.train(config, tmp_path / "run").players == config.players


@pytest.mark.parametrize("failing_write", [6, 7, 8, 9, 12])
def test_resume_after_full_disk_matches_uninterrupted_run(failing_write, finished_run, tmp_path, monkeypatch):
    writes = iter(range(1, 1_000))

    def fail_fsync(descriptor):
        if next(writes) == failing_write + 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fail_fsync)
        trainer.train(TINY_CONFIG, tmp_path)
    assert not list(tmp_path.rglob("*.part"))
    assert 0 < Checkpoint.read(tmp_path / "resume.safetensors").steps < TINY_CONFIG.steps
    trainer.train(TINY_CONFIG, tmp_path, resume=True)
    assert read_model_bytes(tmp_path) == read_model_bytes(finished_run)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 6


def train_until_interrupt(run, interrupt_step, resume=False, config=TINY_CONFIG):
    """Train, and raise SIGINT during the rollout that ends at `interrupt_step`."""
    on_step = trainer._EpisodeStatistics._on_step

    def interrupt_on_step(callback):
        if callback.num_timesteps == interrupt_step:
            signal.raise_signal(signal.SIGINT)
        return on_step(callback)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer._EpisodeStatistics, "_on_step", interrupt_on_step)
        trainer.train(config, run, resume)


def read_curve(run):
    return [(row["steps"], row["training"]) for row in csv.DictReader((run / "curve.csv").read_text().splitlines())]


def list_files(run):
    return {path.relative_to(run) for path in run.rglob("*") if path.parent.name != "tensorboard"}


def test_resume_after_sigint_matches_uninterrupted_run(finished_run, tmp_path):
    # Before the first checkpoint, at a checkpoint, between two checkpoints, and in the last rollout.
    for attempt, interrupt_step in enumerate([512, 2_048, 3_584, TINY_CONFIG.steps]):
        train_until_interrupt(tmp_path, interrupt_step, resume=attempt > 0)
        assert read_model(tmp_path).header.steps == interrupt_step
    trainer.train(TINY_CONFIG, tmp_path, resume=True)
    assert read_model_bytes(tmp_path) == read_model_bytes(finished_run)
    assert read_curve(tmp_path) == read_curve(finished_run) and list_files(tmp_path) == list_files(finished_run)


def test_opponent_pool_resumes_from_stored_config(finished_run, farkle, tmp_path):
    config = TINY_CONFIG.apply_overrides({"opponents": [{"max-score": 3, "heuristic": 1}]})
    trainer.train(config, tmp_path / "uninterrupted")
    train_until_interrupt(tmp_path / "run", 2_560, config=config)
    assert farkle("train", "--out", "run", "--resume")[0] == 0
    assert read_model_bytes(tmp_path / "run") == read_model_bytes(tmp_path / "uninterrupted")
    assert read_model_bytes(tmp_path / "run") != read_model_bytes(finished_run)
    other_config = config.apply_overrides({"opponents": [{"max-score": 2, "heuristic": 1}]})
    with pytest.raises(FarkleError, match="opponents was"):
        trainer.train(other_config, tmp_path / "run", resume=True)


def test_resume_deletes_only_own_temporary_files(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / ".download.part").touch()
    with ExitStack() as unfinished_writes:
        for name in ("resume.safetensors", "checkpoints/step-000000001024.safetensors"):
            unfinished_writes.enter_context(open_atomically(run / name))
        killed_run = shutil.copytree(run, tmp_path / "killed")
    assert len(list(killed_run.rglob("*.part"))) == 3
    trainer.train(TINY_CONFIG, killed_run, resume=True)
    assert [path.name for path in killed_run.rglob("*.part")] == [".download.part"]


def test_resume_without_checkpoint_modifies_no_file(finished_run, farkle, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns("resume.*", "checkpoints"))
    expected = read_files(run)
    exit_code, _, stderr = farkle("train", "--out", "run", "--resume", "--steps", "1e4")
    assert exit_code == 2 and "resume.safetensors is missing" in stderr and read_files(run) == expected


def test_evaluation_is_printed_despite_write_failure(farkle, tmp_path):
    run = RunDirectory(tmp_path / "run")
    run.evaluation_path.mkdir(parents=True)
    run.config_path.write_text(TINY_CONFIG.apply_overrides({"steps": 512, "evaluation_games": 20}).to_yaml())
    exit_code, stdout, stderr = farkle("train", "--out", "run", "--resume", "--json")
    assert exit_code == 1 and "(run/evaluation.json)" in stderr
    run.evaluation_path.rmdir()
    assert farkle("train", "--out", "run", "--resume")[0] == 0
    assert json.loads(stdout) == {"run": "run", **json.loads(run.evaluation_path.read_text())}


def count_checkpoints(run):
    return len(list(run.glob("checkpoints/*.safetensors")))


def test_resume_after_sigkill_and_lock_contention_matches_uninterrupted_run(tmp_path):
    config = TINY_CONFIG.apply_overrides({"steps": 20 * 1_024})
    (tmp_path / "config.yaml").write_text(config.to_yaml())
    run, rng = tmp_path / "run", np.random.default_rng(0)
    command = [*FARKLE_COMMAND, "train", tmp_path / "config.yaml", "--out", run]
    for attempt in range(3):
        checkpoint_count = count_checkpoints(run)
        with subprocess.Popen(command + ["--resume"] * (attempt > 0), stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda minimum=checkpoint_count + 2: count_checkpoints(run) >= minimum)
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(FarkleError, match="another process"):
                trainer.train(config, run, resume=True)
            process.send_signal(signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
        assert read_model(run).header.steps <= Checkpoint.read(run / "resume.safetensors").steps < config.steps

    checkpoint_count = count_checkpoints(run)
    with subprocess.Popen([*command, "--resume"], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: count_checkpoints(run) > checkpoint_count + 1)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in stderr
    assert f"Stopped and saved at {read_model(run).header.steps:,} steps" in stderr

    trainer.train(config, run, resume=True)
    trainer.train(config, tmp_path / "uninterrupted")
    assert read_model_bytes(run) == read_model_bytes(tmp_path / "uninterrupted")
    assert list_files(run) == list_files(tmp_path / "uninterrupted")


def test_train_rejects_used_directory_and_changed_config(finished_run, farkle):
    before = read_files(finished_run)
    for flags, message in [
        ([], "already in use"),
        (["--resume", "--seed", 1], "seed was 0 and is 1"),
        (["--resume", "--steps", 100], "steps was 6144 and is 100"),
    ]:
        exit_code, _, stderr = farkle("train", "--out", finished_run, *flags)
        assert exit_code == 2 and message in stderr
    assert read_files(finished_run) == before


def test_config_runs_no_code(farkle, tmp_path):
    (tmp_path / "bot.py").write_text("open('ran', 'w').close()\ndef play(observation, mask): return mask.argmax()\n")
    (tmp_path / "config.yaml").write_text(
        TINY_CONFIG.apply_overrides({"opponents": ["bot.py:play"], "steps": 512}).to_yaml()
    )
    exit_code, _, stderr = farkle("train", "config.yaml", "--out", "run")
    assert exit_code == 2 and "--opponent bot.py:play" in stderr and not (tmp_path / "ran").exists()
    assert farkle("train", "config.yaml", "--out", "run", "--opponent", "bot.py:play")[0] == 0
    (tmp_path / "ran").unlink()
    exit_code, _, stderr = farkle("train", "--out", "run", "--resume")
    assert exit_code == 2 and "never runs code" in stderr
    assert evaluate("run", ["random"], 10, exact=False).results and not (tmp_path / "ran").exists()
