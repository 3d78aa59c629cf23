import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import farkle_agents
from farkle_agents.models.model_file import Model, read_model
from farkle_agents.sweeps import coordinator, tasks
from farkle_agents.training.config import TrainConfig
from farkle_env import FarkleError
from helpers import FARKLE_COMMAND, SHORT_RULES, STORED, wait_until

TINY_CONFIG = TrainConfig(
    rules=SHORT_RULES,
    steps=1_024,
    games=64,
    rollout_steps=8,
    batch_size=256,
    layers=[8],
    checkpoint_every=512,
    evaluation_games=40,
    exact=False,
)
BOT = """
import os, pathlib, time

def crash(observation, mask):
    os._exit(7)

def wait(observation, mask):
    if pathlib.Path("block").exists() and list(pathlib.Path("out").rglob("resume.safetensors")):
        pathlib.Path("blocked").touch()
        time.sleep(60)
    return mask.argmax()
"""


@pytest.fixture
def started_tasks(monkeypatch, tmp_path):
    """Replace training by files whose score is 10 * entropy + seed / 100, and return the list of started tasks."""
    started = []

    def write_run(task):
        started.append(task)
        config, run = task.config, tasks.RunDirectory(task.run_path)
        if config.entropy == 1:
            return task.setting_index, config.seed, "=<b>diverged</b>"
        score = 10 * config.entropy + config.seed / 100
        with run.lock(config, resume=False):
            match = {"opponent": ", ".join(["max-score"] * len(config.opponents)), "win_share": score}
            run.evaluation_path.write_text(json.dumps({"results": [{"opponent": "random", "win_share": 1}, match]}))
            (run.path / "curve.csv").write_text(f"steps,seconds,training\n512,1,{score / 2}\n1024,2,{score}\n")
        return task.setting_index, config.seed, None

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(coordinator, "run_task", write_run)
    return started


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and path.name[0] != "."}


def test_outputs_report_scores_and_failures(started_tasks, farkle, tmp_path):
    arguments = ["sweep", "--set", "entropy=0.01,1,0.02", "--set", "exact=no", "--seeds", 4, "--out", "out"]
    exit_code, stdout, _ = farkle(*arguments, "--json")
    result = json.loads(stdout)
    assert exit_code == 1 and result == json.loads((tmp_path / "out/results.json").read_text())
    first, failed, last = result["settings"]
    assert (first["name"], first["overrides"]) == ("entropy=0.01", {"entropy": 0.01, "exact": False})
    assert first["scores"] == pytest.approx([0.1, 0.11, 0.12, 0.13]) and first["iqm"] == pytest.approx(0.115)
    assert [point["iqm"] for point in last["curve"]] == pytest.approx([0.1075, 0.215])
    assert (failed["scores"], failed["iqm"], len(result["failures"])) == ([], None, 4)
    expected = {"first": 0, "second": 2, "probability": 0, "interval": None, "p_value": 2 / 70, "significant": True}
    assert result["comparisons"] == [pytest.approx(expected)]
    assert "at most 88%" in result["warnings"][0]

    rows = list(csv.DictReader((tmp_path / "out/runs.csv").read_text().splitlines()))
    assert [float(row["score"]) for row in rows[:8]] == first["scores"] + last["scores"]
    assert rows[-1]["failure"] == "'=<b>diverged</b>"
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("<svg") == 2 and "&lt;b&gt;diverged" in page and "0.2150" in page
    assert not re.search(r'<script|src=|href="[^#]', page)

    assert re.search(r"entropy=0.02 +1.00 +0.029", farkle(*arguments)[1])
    assert [task.config.entropy for task in started_tasks[12:]] == [1] * 4


def test_more_seeds_extend_default_directory(started_tasks):
    grid = [{}, {"opponents": ["random"] * 2}]
    first, second = (farkle_agents.sweep(TINY_CONFIG, grid, seeds) for seeds in (1, 2))
    assert [task.config.seed for task in started_tasks] == [0, 0, 1, 1] and first.directory == second.directory
    assert first.settings[0].interval is None and not second.comparisons  # the player counts differ


def test_directory_rejects_other_sweep(started_tasks, tmp_path):
    model_path = shutil.copy(STORED / "run/model.safetensors", "model.safetensors")
    model, config = read_model(STORED / "run"), TINY_CONFIG.apply_overrides({"opponents": model_path})
    farkle_agents.sweep(config, {"entropy": [0.1]}, 2, out="out")
    expected = read_files("out")
    for grid, seeds, message in [
        ({"entropy": [0.2]}, 2, "entropy was 0.1 and is 0.2"),
        ({"entropy": [0.1], "steps": [2_048]}, 2, "steps was"),
        ({"entropy": [0.1, 0.2]}, 2, "1 setting"),
        ({"entropy": [0.1]}, 1, "seeds was 2"),
    ]:
        with pytest.raises(FarkleError, match=message):
            farkle_agents.sweep(config, grid, seeds, out="out")
    with pytest.raises(FarkleError, match="already in use"):
        farkle_agents.sweep(config, out=tmp_path)
    Model(model.header, {name: 2 * array for name, array in model.weights.items()}).save(model_path)
    with pytest.raises(FarkleError, match="safetensors has changed"):
        farkle_agents.sweep(config, {"entropy": [0.1]}, 2, out="out")
    assert read_files("out") == expected

    shutil.copy("out/setting-00/seed-0/config.yaml", "out/setting-00/seed-1")
    model.save(model_path)
    assert "seed was 0" in farkle_agents.sweep(config, {"entropy": [0.1]}, 2, out="out").failures[0].cause


def test_warm_start_may_be_deleted_but_not_changed(started_tasks):
    model, path = read_model(STORED / "run"), Path("model.safetensors")
    architecture = {"layers": model.get_hidden_sizes("actor"), "smooth_critic": False}
    config = TINY_CONFIG.apply_overrides({"warm_start": path, **architecture})
    model.save(path)
    farkle_agents.sweep(config, seeds=1)
    Model(model.header, {name: 2 * array for name, array in model.weights.items()}).save(path)
    with pytest.raises(FarkleError, match="safetensors has changed"):
        farkle_agents.sweep(config, seeds=2)
    path.unlink()
    farkle_agents.sweep(config, seeds=2)
    assert (started_tasks[1].warm_start.weights["actor.0.bias"] == model.weights["actor.0.bias"]).all()


def test_worker_without_shared_directory_is_rejected(tmp_path):
    task = tasks.Task(0, TINY_CONFIG, tmp_path / "run", None, {}, tmp_path / "token", tmp_path, sys.path)
    with pytest.raises(FarkleError, match="every worker mounts"):
        tasks.run_task(task)


def test_killed_sweep_resumes_on_dask_despite_crashing_run(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.chdir(tmp_path)
    Path("bot.py").write_text(BOT)
    Path("config.yaml").write_text(TINY_CONFIG.to_yaml())
    grid = {"opponents": ["bot.py:wait", "bot.py:crash"]}
    Path("block").touch()
    arguments = ["sweep", "config.yaml", "--set", "opponents=bot.py:wait,bot.py:crash", "--seeds", "1", "--out", "out"]
    with subprocess.Popen([*FARKLE_COMMAND, *arguments]) as process:
        wait_until(lambda: Path("blocked").exists() or process.poll() is not None)
        process.kill()
    with FileLock("out/setting-00/.seed-0.lock", timeout=20):  # the run's process exits with the sweep's
        Path("block").unlink()
    with pytest.raises(FarkleError, match="--resume"):
        farkle_agents.sweep("config.yaml", grid, 1, out="out")

    with LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=2, processes=False, protocol="tcp://",
        dashboard_address=None, worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:  # fmt: skip
        result = farkle_agents.sweep(
            "config.yaml", grid, 1, scheduler=cluster.scheduler_address, out="out", resume=True
        )
    assert [(each.setting, each.cause) for each in result.failures] == [(1, "its process ended with exit status 7.")]
    assert Path("out/setting-00/seed-0.log").read_text().count("512 of 1,024 steps") == 1

    evaluation = farkle_agents.train(TINY_CONFIG.apply_overrides({"opponents": "bot.py:wait"}), "expected")
    setting = result.settings[0]
    assert (setting.metric, setting.scores) == ("win rate against max-score", [evaluation.results[-1].win_share])
    assert Path(setting.runs[0], "model.safetensors").read_bytes() == Path("expected/model.safetensors").read_bytes()
