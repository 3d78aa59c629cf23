import csv
import json
import pickle
import zlib

import gymnasium as gym
import minari
import numpy as np
import pytest

from farkle_agents import Pool, TextAgent, as_agent, evaluate, tournament
from farkle_agents.datasets import write_dataset
from farkle_agents.evaluation.match import play_chunk, reset_chunk
from farkle_agents.evaluation.regret import RegretTracker
from farkle_agents.games.records import read_records, record_games, write_records
from farkle_agents.games.review import compute_regret
from farkle_env import FARKLE_MOVE, AgentError, FarkleError, IllegalMoveError, Move, Positions, State, load_rules
from farkle_env.engine import Engine
from farkle_env.solver import solve
from helpers import SHORT_RULES, sample_decision_states

RULES = load_rules(SHORT_RULES)
STATE = State((1, 5), scores=(100, 0), turn_points=300, farkles=(2, 0), rules=RULES)
MARKUP = "=<script>\x1b[2J"
AGENT_SOURCE = f"""
import zlib
from farkle_agents import TextAgent

def generate(prompts):
    last_moves = [prompt.split("\\n\\n")[1].splitlines()[-1] for prompt in prompts]
    return [move if zlib.crc32(prompt.encode()) % 4 else {MARKUP!r} for prompt, move in zip(prompts, last_moves)]

agent = TextAgent(generate, retries=0)
"""


def generate_unreliably(prompts):
    """Reply with the last legal move, except to a quarter of the prompts."""
    last_moves = [prompt.split("\n\n")[1].splitlines()[-1] for prompt in prompts]
    return [move if zlib.crc32(text.encode()) % 4 else MARKUP for text, move in zip(prompts, last_moves, strict=True)]


def create_constant_agent(reply, **options):
    return TextAgent(lambda prompts: [reply] * len(prompts), **options)


def test_prompts_are_batched_and_skip_forced_moves():
    states, batches = sample_decision_states(count=50), []
    agent = TextAgent(lambda prompts: batches.append(prompts) or ["move 2"] * len(prompts), batch_size=16)
    actions = agent.act(Positions.of(states))
    unforced = [state for state in states if len(state.moves()) > 1]
    assert list(map(State.move_of, states, actions, strict=True)) == [state.moves()[:2][-1] for state in states]
    assert 32 < len(unforced) < 49 and list(map(len, batches)) == [16, 16, len(unforced) - 32]
    assert batches[0][0].startswith(f"{unforced[0].rules.to_text(2)}\n\n{unforced[0].to_text()}")


def test_retry_carries_error():
    prompts, replies = [], iter(["hello", "keep 6 and roll", "keep 5 and bank"])
    assert TextAgent(lambda batch: prompts.extend(batch) or [next(replies)]).choose(STATE) == Move((5,), True)
    assert "unusable" not in prompts[0] and "missing" in prompts[1] and "the roll is 1 5" in prompts[2]


def test_last_unusable_reply_is_farkle():
    prompts = []
    move = TextAgent(lambda batch: prompts.extend(batch) or ["hello"], retries=3).choose(STATE)
    assert move is FARKLE_MOVE is pickle.loads(pickle.dumps(move)) and len(prompts) == 4
    assert STATE.after(move) == State(scores=(-400, 0), player=1, rules=RULES)


def test_other_agents_cannot_farkle():
    with pytest.raises(IllegalMoveError):
        STATE.after(Move(()))
    with pytest.raises(IllegalMoveError):
        as_agent(lambda observation, mask: 0).choose(STATE)


@pytest.mark.parametrize("generate", [lambda _: "1", lambda _: [], lambda _: [None], lambda _: 1 / 0])
def test_generate_failure_is_error_not_farkle(generate):
    with pytest.raises(AgentError, match="text"):
        TextAgent(generate).choose(STATE)


@pytest.mark.parametrize("options", [{"generate": "model"}, {"retries": -1}, {"retries": 11}, {"batch_size": 0}])
def test_invalid_argument_is_named(options):
    with pytest.raises(FarkleError, match=next(iter(options))):
        TextAgent(**{"generate": list, **options})


def test_pooled_opponent_without_usable_replies_never_scores():
    env = gym.make_vec("farkle_env:Farkle-v0", 4, opponents=[Pool([create_constant_agent("")])], seat=0)
    _, info = env.reset(seed=0)
    for _ in range(15):
        *_, info = env.step(127 - info["action_mask"][:, ::-1].argmax(axis=1))
    assert info["scores"][:, 1].max() < 0


@pytest.mark.parametrize("players", [1, 2, 3])
def test_reply_statistics_match_records(players):
    agent, opponent = TextAgent(generate_unreliably, retries=1, name="a"), create_constant_agent("move 1", name="b")
    opponents = ["heuristic", opponent][: players - 1]
    result = evaluate(agent, [opponents] if opponents else None, 12, rules=RULES, players=players).results[0]
    decisions = {"a": [], "b": []}
    for record in record_games([agent, *opponents], 12, rules=RULES):
        for index, (state, event, _) in enumerate(record.steps()):
            if isinstance(event, Move) and len(state.moves()) > 1 and record.names[state.player] in decisions:
                decisions[record.names[state.player]].append((state, event, len(record.replies[index])))
    farkles = [(state, move) for state, move, _ in decisions["a"] if move is FARKLE_MOVE]
    assert result.illegal_actions == len(farkles) > 0
    assert result.replies.unusable_rate == len(farkles) / len(decisions["a"])
    assert result.replies.prompts == sum(count for *_, count in decisions["a"])
    if players == 3:
        assert (result.opponent_replies.decisions, result.opponent_replies.farkles) == (len(decisions["b"]), 0)
    else:
        expected = sum(compute_regret(solve(RULES, players), *farkle) for farkle in farkles) / 12
        assert result.regret.regret_by_cause["unusable_reply"] == pytest.approx(expected)
        assert sum(result.regret.regret_by_cause.values()) == pytest.approx(result.regret.regret_per_game)


def test_reply_statistics_are_independent_of_chunks():
    agents = [TextAgent(lambda prompts: [str(zlib.crc32(prompt.encode())) for prompt in prompts]), "heuristic"]
    whole, first, second = (play_chunk(RULES, agents, range(*bounds), 0) for bounds in ((0, 8), (0, 4), (4, 8)))
    assert whole.replies == (second + first).replies and len(whole.replies[0].examples) == 3


@pytest.mark.parametrize("players", [1, 2])
def test_control_variate_is_sum_of_value_changes_of_rolls(players):
    """Each roll's change has zero mean, so this identity makes the adjusted estimate unbiased."""
    solution, agents = solve(RULES, players), [TextAgent(generate_unreliably, retries=0)] * players
    tracker = RegretTracker(solution, 6)
    engine = Engine(RULES, agents, 6, move_callback=tracker)
    reset_chunk(engine, range(6), 0)
    engine.advance(engine.all_indices)
    positions, seats = engine.get_positions(), engine.games["seat"]
    results = (positions.win_shares() if players == 2 else positions.games["scores"] * 1.0)[np.arange(6), seats]

    def get_value(state, seat):
        return solution.value(state) if state.player == seat else 1 - solution.value(state)

    expected = [
        sum(get_value(after, seat) - get_value(before, seat) for before, _, after in record.steps() if before.dice_left)
        for record, seat in zip(record_games(agents, 6, rules=RULES), seats, strict=True)
    ]
    assert tracker.compute_control_variate(positions, results) == pytest.approx(expected, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("retries", [0, 10])
def test_long_replies_round_trip_in_record(tmp_path, retries):
    agent = create_constant_agent("\N{GAME DIE}" * 20_000 + "\ud800\n", retries=retries)
    records = list(record_games([agent], rules={"solo_rounds": 2}))
    write_records(tmp_path / "games.jsonl", records)
    assert list(read_records(tmp_path / "games.jsonl")) == records
    assert {len(replies) for replies in records[0].replies.values()} == {retries + 1}


@pytest.mark.parametrize("replies", ["text", [["text", None]], [{"text": 1, "error": None}]])
def test_malformed_replies_in_record_are_rejected(tmp_path, replies):
    lines = [{"format": 2, "rules": "lite", "players": ["a"]}, {"player": 0, "roll": [1] * 6}]
    lines.append({"player": 0, "farkle": True, "replies": replies})
    (tmp_path / "games.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(FarkleError, match="line 3: replies must be"):
        list(read_records(tmp_path / "games.jsonl"))


def test_cli_reports_rate_and_escapes_replies(farkle, tmp_path):
    (tmp_path / "bot.py").write_text(AGENT_SOURCE)
    arguments = ["evaluate", "bot.py:agent", "--against", "heuristic", "--games", 6, "--rules", json.dumps(SHORT_RULES)]
    data = json.loads(farkle(*arguments, "--json")[1])
    rate = f"{data['results'][0]['replies']['unusable_rate']:.1%}"
    _, output, _ = farkle(*arguments, "--report", "report.html", "--record", "games.jsonl")
    page, replay = (tmp_path / "report.html").read_text(), farkle("replay", "games.jsonl")[1]
    assert data["format"] == 2 and f"({rate})" in output and f"<td>{rate}</td>" in page
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert "<script>" in output and "<script>" in replay and "no usable reply. Farkle" in replay
    assert "\x1b" not in output + page + replay
    moves = [
        move for game in json.loads(farkle("replay", "games.jsonl", "--json")[1])["games"] for move in game["moves"]
    ]
    assert {move["replies"][0]["text"] for move in moves if move.get("farkle")} == {MARKUP}


def test_sandboxed_tournament_reports_rate(tmp_path):
    namespace = {}
    exec(AGENT_SOURCE, namespace)
    options = {"games": 8, "rules": RULES, "out": tmp_path}
    result = tournament([namespace["agent"], "heuristic"], **options)
    expected = play_chunk(RULES, [namespace["agent"], "heuristic"], range(8), 0, paired=True, stream=1).replies[0]
    assert result.replies == {"text": expected} and expected.farkles and not result.forfeits
    assert json.loads((tmp_path / "results.json").read_text())["replies"]["text"] == expected.to_dict()
    for name in ("standings.csv", "matches.csv"):
        rows = csv.DictReader((tmp_path / name).read_text().splitlines())
        rates = {row["agent"]: row["unusable_reply_rate"] for row in rows}
        assert rates == {"text": str(expected.unusable_rate), "heuristic": ""}
    assert f"<td>{expected.unusable_rate:.1%}</td>" in (tmp_path / "report.html").read_text()
    with pytest.raises(FarkleError, match="Python agent text"):
        tournament([namespace["agent"], "heuristic"], **options)
    assert tournament([namespace["agent"], "heuristic"], resume=True, **options).replies == result.replies


@pytest.mark.filterwarnings("error:An illegal action")
def test_dataset_stores_farkles_as_masked_actions(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_dataset(TextAgent(generate_unreliably, retries=0), "text-v0", 4, rules=RULES)
    dataset = minari.load_dataset("text-v0")
    masked_count = sum(
        not mask[action]
        for episode in dataset.iterate_episodes()
        for mask, action in zip(episode.infos["action_mask"], episode.actions, strict=False)
    )
    assert dataset.storage.metadata["farkle_replies"]["farkles"] == masked_count > 0
