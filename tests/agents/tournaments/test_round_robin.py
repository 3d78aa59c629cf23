import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from filelock import FileLock

from farkle_agents import evaluate, load, tournament
from farkle_agents.tournaments import entrants, results, round_robin, tasks
from farkle_env import FarkleError, load_rules
from helpers import FARKLE_COMMAND, SHORT_RULES, STORED, wait_until

VALID_BOT = "print(1)\ndef play(observation, mask):\n    return 127 - mask[::-1].argmax()\n"
STATEFUL_BOT = """\
import random
from parameters import PROBABILITY

class Bot:
    moves = 0

    def choose(self, state):
        self.moves += 1
        moves = state.moves()
        return moves[self.moves % len(moves)] if random.random() < PROBABILITY else moves[-1]
"""
FAULTS = {
    "raises": ("1 / 0", "ZeroDivisionError"),
    "illegal": ("return 0", "illegal"),
    "hangs": ("while True: pass", "took over 2 s"),
    "dies": ("import os; os._exit(3)", "ended its process"),
    "exits": ("raise SystemExit", "SystemExit"),
}


def test_baseline_standings_match_direct_evaluation():
    result = tournament(["random", "max-score", "optimal", "threshold:300"], 1_000, rules=SHORT_RULES)
    assert [each.agent for each in result.standings] == ["optimal", "max-score", "threshold:300", "random"]
    assert all(each.is_significant for each in result.comparisons) and not result.verdicts()
    match = next(match for match in result.matches if match.agents == ["max-score", "optimal"])
    direct = evaluate("max-score", ["optimal"], 20_000, rules=SHORT_RULES).results[0].adjusted.win_share
    assert match.adjusted[0].win_share == pytest.approx(direct, abs=0.005)
    assert match.adjusted[0].win_share + match.adjusted[1].win_share == pytest.approx(1)


def test_paired_dice_narrow_interval_and_keep_coverage():
    agents = ["heuristic", "max-score"]
    expected = evaluate(agents[0], agents[1:], 1_000_000, exact=False).results[0].win_share
    estimates = [tournament(agents, 400, seed, exact=False).matches[0].unadjusted[0] for seed in range(200)]
    assert 0.91 <= sum(each.interval[0] <= expected <= each.interval[1] for each in estimates) / 200 <= 0.99
    assert max(each.interval[1] - each.interval[0] for each in estimates) < 0.085  # with independent dice it is 0.098


def test_verdict_reports_insignificant_gap():
    verdicts = tournament(["threshold:300", "threshold:250"], 200, exact=False).verdicts()
    assert "is not significant" in verdicts[0]


def test_standings_rank_agents_and_groups_for_each_player_count():
    agents = ["random", "threshold:300", "threshold:1000", "max-score"]
    for players in (1, 3, 4, 5):
        standings = tournament(agents, 600, players=players, exact=False).standings
        assert (standings[0].agent, standings[-1].agent) == ("max-score", "random")
    groups = {
        "low_threshold": ["threshold:300", "threshold:350", "threshold:400"],
        "high_threshold": ["threshold:1500", "threshold:1600"],
    }
    result = tournament([], 2_000, groups=groups, exact=False)
    assert [each.agent for each in result.groups] == ["low_threshold", "high_threshold"] and result.group_comparisons[
        0
    ].is_significant


def test_faulty_agents_forfeit_and_other_matches_finish(tmp_path):
    names = []
    for fault, (line, _) in FAULTS.items():
        (tmp_path / fault).mkdir()
        faulty_branch = f"    if observation[18] > 0.15:\n        {line}\n"
        (tmp_path / fault / "bot.py").write_text(VALID_BOT.replace(":\n", f":\n{faulty_branch}"))
        names.append(f"{tmp_path / fault / 'bot.py'}:play")
    (tmp_path / "bot.py").write_text(VALID_BOT)
    (tmp_path / "unparsable.py").write_text("def play(:\n")
    valid, unparsable = f"{tmp_path / 'bot.py'}:play", f"{tmp_path / 'unparsable.py'}:play"
    result = tournament(
        ["max-score", valid, *names, unparsable], 200, rules=SHORT_RULES, move_seconds=2, out=tmp_path / "out"
    )

    causes = {forfeit.agent: forfeit.cause for forfeit in result.forfeits}
    assert all(cause.startswith(name) for name, cause in causes.items())
    assert "SyntaxError" in causes.pop(unparsable)
    for name, (_, cause) in zip(names, FAULTS.values(), strict=True):
        assert cause in causes[name] and "State(dice=" in causes[name]
        assert int(causes[name].split("turn_points=")[1].split(",")[0]) > 150
    assert [each.agent for each in result.standings[:2]] == ["max-score", valid]
    assert [match.agents for match in result.matches] == [["max-score", valid]]
    assert "ZeroDivisionError" in (tmp_path / "out" / "report.html").read_text()


@pytest.fixture
def agent_specs(tmp_path):
    """Baselines, a run's checkpoints, and a bot with state, global randomness and a sibling module."""
    (tmp_path / "user").mkdir()
    (tmp_path / "user" / "bot.py").write_text(STATEFUL_BOT)
    (tmp_path / "user" / "parameters.py").write_text("PROBABILITY = 0.2\n")
    shutil.copytree(STORED / "run" / "checkpoints", tmp_path / "user" / "checkpoints")
    return ["random", "optimal", str(tmp_path / "user" / "checkpoints"), f"{tmp_path / 'user' / 'bot.py'}:Bot"]


def test_backends_give_identical_results(agent_specs, tmp_path, monkeypatch):
    from distributed import LocalCluster

    expected = tournament(agent_specs, 100).to_dict()
    assert len(expected["standings"]) == 5 and not expected["forfeits"]
    assert tournament(agent_specs, 100, jobs=2).to_dict() == expected

    def create_entrants_and_delete_files(*arguments):
        created = create_entrants(*arguments)
        shutil.rmtree(tmp_path / "user")  # as on a worker that shares no disk
        return created

    create_entrants, directory = round_robin._create_entrants, tmp_path / "out"
    monkeypatch.setattr(round_robin, "_create_entrants", create_entrants_and_delete_files)
    with LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None, worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:  # fmt: skip
        worker_process = next(iter(cluster.workers.values())).process.process

        def kill_worker():
            wait_until(lambda: len(list(directory.glob("chunks/*.json"))) >= 2)
            os.kill(worker_process.pid, signal.SIGKILL)

        kill_thread = threading.Thread(target=kill_worker)
        kill_thread.start()
        assert tournament(agent_specs, 100, scheduler=cluster.scheduler_address, out=directory).to_dict() == expected
        kill_thread.join()
        assert worker_process.exitcode == -9


def test_killed_tournament_resumes_with_identical_result(tmp_path, monkeypatch):
    agents, directory = ["random", "heuristic", "max-score"], tmp_path / "out"
    with subprocess.Popen(
        [*FARKLE_COMMAND, "tournament", *agents, "--games", "300000", "--no-exact", "--out", directory]
    ) as process:
        wait_until(lambda: len(list(directory.glob("chunks/*.json"))) >= 5)
        process.kill()
    chunk_paths = sorted(directory.glob("chunks/*.json"))
    chunk_paths[0].write_text("{")
    calls, play_chunk = [], tasks.play_chunk
    monkeypatch.setattr(tasks, "play_chunk", lambda *arguments: calls.append(1) or play_chunk(*arguments))
    resumed = tournament(agents, 300_000, exact=False, out=directory)
    assert len(calls) == 270 - len(chunk_paths) + 1 > 1
    assert resumed.to_dict() == tournament(agents, 300_000, exact=False).to_dict()
    assert json.loads((directory / "results.json").read_text())["standings"][0]["agent"] == "max-score"


def test_changed_model_or_settings_are_rejected(tmp_path):
    model, directory = tmp_path / "model.safetensors", tmp_path / "out"
    first, second = sorted((STORED / "run" / "checkpoints").iterdir())
    shutil.copy(first, model)
    tournament(["random", model], 20, out=directory)
    with pytest.raises(FarkleError, match="seed was 0 and is 1"):
        tournament(["random", model], 20, 1, out=directory)
    shutil.copy(second, model)
    with pytest.raises(FarkleError, match=r"model\.safetensors has changed"):
        tournament(["random", model], 20, out=directory)
    with pytest.raises(FarkleError, match="already in use"):
        tournament(["random", "heuristic"], 20, out=tmp_path)


def test_changed_spec_under_same_name_is_rejected(tmp_path):
    def run_tournament(candidate):
        return tournament({"baseline": "random", "candidate": candidate}, 20, exact=False, out=tmp_path).to_dict()

    assert run_tournament("threshold:1000") == run_tournament("THRESHOLD:1,000")
    with pytest.raises(FarkleError, match="candidate has changed"):
        run_tournament("threshold:300")


def test_model_under_other_rules_requires_any_rules_prefix():
    with pytest.raises(FarkleError, match="any-rules:"):
        tournament(["random", "ppo"], 20, rules="kcd", exact=False)
    result = tournament(["random", "any-rules:ppo"], 20, rules="kcd", exact=False)
    assert [each.agent for each in result.standings] == ["any-rules:ppo", "random"]


def test_fingerprint_includes_sibling_modules(agent_specs, tmp_path):
    before = entrants.create_entrant(agent_specs[-1]).fingerprint
    (tmp_path / "user" / "parameters.py").write_text("PROBABILITY = 0.3\n")
    assert entrants.create_entrant(agent_specs[-1]).fingerprint != before


WEIGHTED_BOT = """\
from pathlib import Path

class Bot:
    def __init__(self):
        self.index = int(Path(__file__).with_name("weights.txt").read_text())

    def choose(self, state):
        return state.moves()[self.index]
"""


def test_forfeits_are_replayed_and_python_results_need_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bot.py").write_text(WEIGHTED_BOT)

    def run_tournament(**options):
        return tournament({"baseline": "random", "candidate": "bot.py:Bot"}, 20, exact=False, out="out", **options)

    Path("weights.txt").write_text("corrupt")
    assert run_tournament().forfeits[0].cause.startswith("candidate raised ValueError")
    Path("weights.txt").write_text("-1")
    repaired = run_tournament()
    assert [match.agents for match in repaired.matches] == [["baseline", "candidate"]]

    monkeypatch.delattr(tasks, "play_chunk")
    with pytest.raises(FarkleError, match=r"Python agent candidate.*--resume"):
        run_tournament()
    assert run_tournament(resume=True).to_dict() == repaired.to_dict()
    Path("bot.py").write_text(WEIGHTED_BOT + "# edited")
    with pytest.raises(FarkleError, match="candidate has changed"):
        run_tournament(resume=True)


def test_loaded_file_agent_plays_after_file_deletion(tmp_path):
    (tmp_path / "bot.py").write_text(WEIGHTED_BOT)
    (tmp_path / "weights.txt").write_text("-1")
    name = f"{tmp_path}/bot.py:Bot"
    agent, expected = load(name), tournament(["random", name], 20, exact=False)
    shutil.rmtree(tmp_path)
    assert expected.matches and tournament(["random", agent], 20, exact=False).to_dict() == expected.to_dict()


def test_timeout_kills_agent_child_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bot.py").write_text("""\
import subprocess, sys
CHILD = "import filelock, time; lock = filelock.FileLock('lock'); lock.acquire(); print(flush=True); time.sleep(30)"
child = subprocess.Popen([sys.executable, "-c", CHILD], stdout=subprocess.PIPE)
assert child.stdout.readline()

def play(observation, mask):
    child.wait()
""")
    result = tournament(["random", "bot.py:play"], 4, exact=False, move_seconds=0.2)
    assert "took over 0.2 s" in result.forfeits[0].cause
    with FileLock("lock", timeout=5) as lock:  # the child holds it for as long as it runs
        assert lock.is_locked


def test_agents_and_groups_without_counted_match_have_no_comparison():
    names, forfeits = ["a", "b", "c", "d"], [tasks.Forfeit("d", "d ended its process.")]
    settings = results.TournamentSettings(load_rules(), players=4, seed=0, games=40)
    result = results.summarize_results(names, {"ab": [0, 1], "cd": [2, 3]}, {}, forfeits, settings)
    assert result.comparisons == result.group_comparisons == []
    assert result.verdicts() == ["No match was counted, so the ratings reflect only the forfeits."]


def test_forfeited_solo_groups_have_no_verdict(tmp_path):
    (tmp_path / "bots.py").write_text("a = b = c = d = lambda observation, mask: 1 / 0")
    groups = {pair: [f"{tmp_path}/bots.py:{name}" for name in pair] for pair in ("ab", "cd")}
    result = tournament(["random"], 4, players=1, groups=groups, exact=False)
    assert len(result.forfeits) == 4 and result.verdicts() == []


def test_empty_name_does_not_expand_working_directory(monkeypatch):
    monkeypatch.chdir(STORED / "run" / "checkpoints")
    with pytest.raises(FarkleError, match="unknown agent"):
        tournament([""], 4)


def test_in_memory_function_is_ranked():
    result = tournament(
        {"user": lambda observation, mask: 127 - mask[::-1].argmax(), "builtin": "random"}, 100, exact=False
    )
    assert [each.agent for each in result.standings] == ["user", "builtin"]


@pytest.mark.parametrize(
    ("agents", "options", "message"),
    [
        (["random"], {}, "number of agents"),
        (["random", "RANDOM"], {}, "named twice"),
        (["random", "missing.py:bot"], {}, "no file"),
        (["random", "optimal"], {"players": 3}, "no exact values"),
        (["random"], {"groups": {"one": ["heuristic"]}}, "two or more"),
        (["random"], {"groups": {"one": [lambda observation, mask: 1, lambda observation, mask: 2]}}, "named twice"),
    ],
)
def test_invalid_arguments_raise(agents, options, message):
    with pytest.raises(FarkleError, match=message):
        tournament(agents, **options)
