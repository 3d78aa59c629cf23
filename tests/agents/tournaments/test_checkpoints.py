from pathlib import Path

import pytest
from distributed import LocalCluster

from farkle_agents import tournament
from farkle_agents.tournaments import round_robin, tasks
from farkle_env import FarkleError
from helpers import SHORT_RULES

# Each agent logs its decisions, and exits its process once the log has the size in limit.txt.
BOTS = """\
import os, random, time
from pathlib import Path
import numpy as np
from farkle_agents import TextAgent, as_agent

DIRECTORY = Path(__file__).parent

def log_decisions(count):
    with (DIRECTORY / "log.txt").open("a") as file:
        if file.tell() >= int((DIRECTORY / "limit.txt").read_text()):
            os._exit(1)
        file.write("." * count)

def per_state(observation, mask):
    log_decisions(1)
    time.sleep(0.001)
    return (random.choice if random.gauss() < 0 else np.random.choice)(np.flatnonzero(mask))

def select_actions(observations, masks, rng):
    log_decisions(len(masks))
    return (masks * (rng.random(masks.shape) + np.random.random(masks.shape))).argmax(axis=1)

def generate(prompts):
    log_decisions(len(prompts))
    return [random.choice(["move 1", "move 2", "move 2", "unusable"]) for _ in prompts]

def generate_slowly(prompts):
    time.sleep(0.25)
    return ["move 1" if "unusable" in prompt else "?" for prompt in prompts]

batch = as_agent(select_actions, batch=True)
text = TextAgent(generate, retries=1, batch_size=3)
slow_text = TextAgent(generate_slowly)
hung_text = TextAgent(lambda prompts: time.sleep(60))
"""
AGENTS = ["bots.py:per_state", "bots.py:batch", "bots.py:text"]


@pytest.fixture(autouse=True)
def _write_bots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(round_robin, "CHECKPOINT_SECONDS", 0)
    Path("bots.py").write_text(BOTS)


def run_tournament(agents, limit=10**9, **options):
    """Return the result, and the number of decisions that the agents made."""
    Path("limit.txt").write_text(str(limit))
    Path("log.txt").write_text("")
    result = tournament(agents, 6, rules=SHORT_RULES, players=len(agents), exact=False, **options)
    return result.to_dict(), Path("log.txt").stat().st_size


def test_interrupted_chunk_resumes_with_identical_result_and_few_repeated_decisions():
    expected, total_count = run_tournament(AGENTS)
    assert not expected["forfeits"] and expected["replies"]["bots.py:text"]["farkles"]
    interrupted, first_count = run_tournament(AGENTS, total_count // 2, out="out")
    assert interrupted["forfeits"] and not list(Path("out/chunks").glob("*.json"))
    with pytest.raises(FarkleError, match="--resume"):
        run_tournament(AGENTS, out="out")

    result, second_count = run_tournament(AGENTS, out="out", resume=True, move_seconds=20)
    assert result == expected
    assert 0 <= first_count + second_count - total_count <= 6  # at most the interrupted request
    assert [path.name for path in Path("out/chunks").iterdir()] == ["0000000.json"]


def run_task_twice(task):
    """Rerun a task, as the scheduler does after the loss of a worker."""
    tasks.run_task(task)
    return tasks.run_task(task)


def test_dask_checkpoints_serve_restarted_task_and_resumed_run(monkeypatch):
    agents = ["random", "bots.py:per_state"]
    expected, total_count = run_tournament(agents)
    with LocalCluster(
        host="127.0.0.1", n_workers=1, processes=False, protocol="tcp", dashboard_address=None,
        worker_dashboard_address=None, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:  # fmt: skip
        run_tournament(agents, total_count // 2, out="out", scheduler=cluster.scheduler_address)
        with monkeypatch.context() as patch:
            patch.setattr(round_robin, "run_task", run_task_twice)
            assert run_tournament(agents, out="other", scheduler=cluster.scheduler_address) == (expected, total_count)
    paths = sorted(Path("out/chunks/0000000.checkpoints").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    paths[-1].write_text("{")  # its moves are played again
    result, count = run_tournament(agents, out="out", resume=True)
    assert result == expected and total_count // 2 < count < total_count * 0.8


def test_text_agent_timeout_allows_for_retries_and_hung_agent_forfeits():
    agents = ["bots.py:slow_text", "bots.py:hung_text"]
    result = tournament(agents, 2, rules={"solo_rounds": 1}, players=1, exact=False, move_seconds=0.1)
    assert [match.agents for match in result.matches] == [agents[:1]]
    assert result.replies[agents[0]].prompts == 2 * result.replies[agents[0]].decisions > 0
    assert [forfeit.cause.split(" in ")[0] for forfeit in result.forfeits] == ["bots.py:hung_text took over 3 s"]
