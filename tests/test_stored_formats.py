"""Backward compatibility with files from the first release. The fixtures are never regenerated."""

import json
import shutil

import pytest

from farkle_agents import as_agent, load, tournament
from farkle_agents.games.records import read_records
from farkle_agents.models.model_file import read_model
from farkle_agents.tournaments import tasks
from farkle_env import FarkleError, State, load_rules
from helpers import SHORT_RULES, STORED

STORED_DECISIONS = [json.loads(line) for line in (STORED / "positions.jsonl").read_text().splitlines()]


def test_stored_model_plays_same_moves():
    agent = load(STORED / "run")
    assert [str(agent.choose(State.from_dict(line["state"]))) for line in STORED_DECISIONS] == [
        line["move"] for line in STORED_DECISIONS
    ]


def test_stored_run_resumes(farkle, tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "run")
    steps = read_model(STORED / "run").header.steps
    assert farkle("train", "--out", "run", "--resume", "--steps", steps + 1)[0] == 0
    assert read_model(tmp_path / "run").header.steps > steps
    assert (tmp_path / "run/curve.csv").read_text().startswith((STORED / "run/curve.csv").read_text())


def test_stored_record_replays():
    records = list(read_records(STORED / "games.jsonl"))
    assert [record.start.rules for record in records] == [load_rules(SHORT_RULES)] * 2
    assert all(list(record.steps())[-1][2].over for record in records)


def test_stored_tournament_reuses_results(tmp_path, monkeypatch):
    shutil.copytree(STORED / "tournament", tmp_path / "out")
    monkeypatch.delattr(tasks, "play_chunk")
    result = tournament(["random", "heuristic"], 20, rules=SHORT_RULES, out=tmp_path / "out")
    stored = json.loads((STORED / "tournament/results.json").read_text())
    ratings = {standing["agent"]: standing["rating"] for standing in stored["standings"]}
    assert {standing.agent: standing.rating for standing in result.standings} == pytest.approx(ratings)
    assert [match.by_seat for match in result.matches] == [match["by_seat"] for match in stored["matches"]]
    regrets = {name: summary["per_game"] for name, summary in stored["regret"].items()}
    assert {name: statistics.regret_per_game for name, statistics in result.regret.items()} == pytest.approx(regrets)


def test_stored_python_agent_tournament_reuses_results_on_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "python-tournament", tmp_path / "copy"))
    monkeypatch.delattr(tasks, "play_chunk")
    expected = json.loads((STORED / "python-tournament/out/results.json").read_text())["matches"][0]["by_seat"]
    result = tournament(["random", "bot.py:play"], 20, exact=False, out="out", resume=True)
    assert result.matches[0].by_seat == expected and not result.forfeits


def test_stored_tournament_rejects_changed_input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "inputs.json", shutil.copytree(STORED / "tournament", "out"))
    (tmp_path / "weights.txt").write_text("1")
    assert tournament(["random", "heuristic"], 20, rules=SHORT_RULES, out="out").games == 20
    (tmp_path / "weights.txt").write_text("2")
    with pytest.raises(FarkleError, match=r"weights\.txt has changed"):
        tournament(["random", "heuristic"], 20, rules=SHORT_RULES, out="out")


def test_stored_model_tournament_reuses_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "run/model.safetensors", tmp_path)
    shutil.copytree(STORED / "model-tournament", "out")
    monkeypatch.delattr(tasks, "play_chunk")
    result = tournament(["model.safetensors", "heuristic"], 20, out="out")
    expected = json.loads((STORED / "model-tournament/results.json").read_text())["matches"][0]["by_seat"]
    assert result.matches[0].by_seat == expected


def test_stored_tournament_with_forfeit_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "forfeit-tournament", tmp_path / "copy"))
    result = tournament(
        ["random", "heuristic", "bot.py:act"], 20, rules=SHORT_RULES, exact=False, out="out", resume=True
    )
    expected = json.loads((STORED / "forfeit-tournament/out/results.json").read_text())
    assert [forfeit.agent for forfeit in result.forfeits] == [expected["forfeits"][0]["agent"]]
    assert result.matches[0].by_seat == expected["matches"][0]["by_seat"]


def test_tournament_of_in_memory_agents_resumes_without_replaying(tmp_path, monkeypatch):
    directory = shutil.copytree(STORED / "in-memory-tournament", tmp_path / "out")
    monkeypatch.delattr(tasks, "play_chunk")
    agents = [load("random"), as_agent(lambda observation, mask: mask.nonzero()[0][-1], name="last")]
    with pytest.raises(FarkleError, match="--resume"):
        tournament(agents, 20, exact=False, out=directory)
    result = tournament(agents, 20, exact=False, out=directory, resume=True)
    expected = json.loads((STORED / "in-memory-tournament/results.json").read_text())["matches"][0]["by_seat"]
    assert result.matches[0].by_seat == expected
