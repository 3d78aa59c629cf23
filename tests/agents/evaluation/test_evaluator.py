import json
import re
import shlex
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest, sem

from farkle_agents import as_agent, evaluate, load, tournament
from farkle_agents.evaluation.match import CHUNK_GAMES
from farkle_agents.evaluation.regret import RegretStatistics, RegretTracker
from farkle_agents.games.records import record_games, write_records
from farkle_agents.games.terminal import TerminalGame
from farkle_env import BatchAgent, FarkleError, IllegalMoveError, Move, State, load_rules
from farkle_env.core.dice import ROLLS
from farkle_env.engine.engine import Engine
from farkle_env.solver import solve
from helpers import SHORT_RULES, STORED


def get_width(estimate):
    return estimate.interval[1] - estimate.interval[0]


def test_statistics_match_recorded_games():
    result = evaluate("heuristic", ["random"], 200, seed=3, rules=SHORT_RULES).results[0]
    shares, scores, rounds, turns, farkles = [], [], [], 0, 0
    for record in record_games(["heuristic", "random"], 200, seed=3, rules=SHORT_RULES):
        seat = record.names.index("heuristic")
        for before, event, state in record.steps():
            if before.player == seat != state.player:
                turns, farkles = turns + 1, farkles + (not isinstance(event, Move))
        shares.append(state.win_shares()[seat])
        scores.append(state.scores[seat])
        rounds.append(state.round)
    assert [result.win_share, result.mean_score, result.mean_rounds, result.farkle_rate] == pytest.approx(
        [np.mean(shares), np.mean(scores), np.mean(rounds), farkles / turns]
    )
    assert [seat.win_share for seat in result.by_seat] == pytest.approx([np.mean(shares[0::2]), np.mean(shares[1::2])])


def test_unadjusted_interval_is_clopper_pearson():
    result = evaluate("threshold:300", ["max-score"], 5_000, rules="basic", exact=False).results[0]
    expected = binomtest(round(result.win_share * 5_000), 5_000).proportion_ci(method="exact")
    assert result.interval == pytest.approx(tuple(expected), abs=5e-5)


@pytest.mark.parametrize("games", [1, 2, 3, 5])
@pytest.mark.parametrize(("players", "min_width"), [(1, 1_000), (2, 0.5)])
def test_small_sample_intervals_are_wide(games, players, min_width):
    evaluation = evaluate("max-score", ["heuristic"][: players - 1], games, rules=SHORT_RULES, players=players)
    json.dumps(evaluation.to_dict(), allow_nan=False)
    assert get_width(evaluation.results[0]) > min_width


def test_regret_tracking_does_not_change_games():
    tracked, untracked = (
        evaluate("random", ["heuristic"], 500, rules=SHORT_RULES, exact=exact).results[0] for exact in (True, False)
    )
    assert (tracked.win_share, tracked.mean_score) == (untracked.win_share, untracked.mean_score)
    assert tracked.adjusted and untracked.adjusted is None


def test_results_are_independent_of_thread_count(monkeypatch):
    thread_ids, results = set(), []

    def sample_from_global_generator(observations, masks):
        thread_ids.add(threading.get_ident())
        return (masks * np.random.uniform(1, 2, masks.shape)).argmax(axis=1)

    agent = as_agent(sample_from_global_generator, "compact", batch=True)
    for core_count in (1, 3):
        monkeypatch.setattr("os.process_cpu_count", lambda core_count=core_count: core_count)
        results.append(evaluate(agent, ["heuristic"], 2 * CHUNK_GAMES + 10, rules=SHORT_RULES).to_dict())
    assert results[0] == results[1] and thread_ids == {threading.get_ident()}


def test_results_are_independent_of_buffer_size(monkeypatch):
    expected = evaluate("heuristic", ["random"], 200, rules=SHORT_RULES).to_dict()
    monkeypatch.setattr("farkle_agents.evaluation.regret._MAX_BUFFERED_MOVES", 500)
    monkeypatch.setattr("farkle_agents.evaluation.regret._GRADING_BATCH_SIZE", 300)
    assert evaluate("heuristic", ["random"], 200, rules=SHORT_RULES).to_dict() == expected


def test_control_variate_equals_summed_value_changes_of_rolls():
    solution, rules = solve(SHORT_RULES), load_rules(SHORT_RULES)
    tracker, expected = RegretTracker(solution, 30), np.zeros(30)

    def add_value_changes(positions, rolls):
        for index, before, roll in zip(positions.games["index"], positions.states(), rolls, strict=True):
            for sign, state in ((-1, before), (1, before.after_roll(ROLLS[roll]))):
                expected[index] += sign * (solution.value(state) if state.player == 0 else 1 - solution.value(state))

    engine = Engine(rules, ["heuristic", "random"], 30, seat=0, move_callback=tracker, roll_callback=add_value_changes)
    engine.seed(engine.all_indices, range(30))
    engine.reset(engine.all_indices)
    engine.advance(engine.all_indices)
    assert tracker.compute_control_variate(
        engine.get_positions(), engine.get_positions().win_shares()[:, 0]
    ) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("agent", ["max-score", "random"])
def test_control_variate_is_unbiased_and_narrows_interval(agent):
    reference = evaluate(agent, ["heuristic"], 400_000, seed=10**6, rules=SHORT_RULES, exact=False).results[0]
    results = [evaluate(agent, ["heuristic"], 400, seed, rules=SHORT_RULES).results[0] for seed in range(30)]
    means = [result.adjusted.win_share for result in results]
    tolerance = 4 * np.hypot(sem(means), get_width(reference) / 4)
    assert np.mean(means) == pytest.approx(reference.win_share, abs=tolerance)
    width_ratio = np.mean([get_width(result) for result in results]) / np.mean(
        [get_width(result.adjusted) for result in results]
    )
    assert width_ratio > (5 if agent == "max-score" else 1)


@pytest.mark.parametrize("agent", ["random", "heuristic"])
def test_optimal_move_rate_counts_only_unforced_decisions(agent):
    solution, is_optimal, forced_count = solve(SHORT_RULES), [], 0
    for record in record_games([agent, "max-score"], 20, seed=3, rules=SHORT_RULES):
        for state, event, _ in record.steps():
            if isinstance(event, Move) and record.names[state.player] == agent:
                values = solution.move_values(state)
                if len(state.moves()) == 1:
                    forced_count += 1
                else:
                    is_optimal.append(values[event] >= max(values.values()) - 1e-6)
    regret = evaluate(agent, ["max-score"], 20, seed=3, rules=SHORT_RULES).results[0].regret
    assert forced_count > 0
    assert regret.optimal_share == pytest.approx(np.mean(is_optimal))
    assert RegretStatistics.from_dict(regret.to_dict()).optimal_share == regret.optimal_share


def test_chunk_format_1_has_regret_but_no_optimal_move_rate(tmp_path):
    output_directory = shutil.copytree(STORED / "tournament", tmp_path / "out")
    result = tournament(["random", "heuristic"], 20, rules=SHORT_RULES, out=output_directory)
    expected = json.loads((STORED / "tournament/results.json").read_text())["regret"]["random"]
    assert json.loads(json.dumps(result.regret["random"].get_summary())) == expected | {"optimal_share": None}
    assert "<td>-</td>" in (output_directory / "report.html").read_text()


def test_reviews_do_not_credit_forced_moves(farkle, capsys):
    start = State(scores=(0,), rules={"solo_rounds": 1})
    events = [(1, 2, 3, 3, 4, 6), Move((1,)), (1, 1, 1, 1, 2), Move((1, 1, 1, 1), True)]
    game = TerminalGame([None], start.rules, 0, lambda: solve(start.rules, 1), pause_seconds=0)
    game.record.events.extend(events)
    game.print_review()
    assert "1 of 1 unforced moves" in capsys.readouterr().out
    write_records(Path("game.jsonl"), [game.record])
    assert re.findall(r"\[(\w+)\]\n", farkle("replay", "game.jsonl")[1]) == ["forced", "optimal"]


def test_regret_equals_value_gap_to_optimal_policy():
    optimal = evaluate("optimal", ["random"], 500, rules=SHORT_RULES).results[0].regret
    assert (optimal.regret_per_game, optimal.optimal_share, optimal.worst) == (pytest.approx(0, abs=1e-9), 1, [])
    solo = evaluate("threshold:300", games=4_000, players=1).results[0]
    assert solo.interval[0] < solve("lite", 1).opening_value - solo.regret.regret_per_game < solo.interval[1]
    assert solo.interval[0] < solo.adjusted.mean_score < solo.interval[1]


@pytest.mark.parametrize(
    ("agent", "cause"), [("threshold:0", "banking_too_early"), ("threshold:1500", "rolling_too_long")]
)
def test_regret_is_attributed_to_cause(agent, cause):
    by_cause = evaluate(agent, games=300, players=1, rules="basic").results[0].regret.regret_by_cause
    assert max(by_cause, key=by_cause.get) == cause


def test_mistake_advise_command_reproduces_regret(farkle):
    worst = evaluate("heuristic", ["random"], 300, rules=SHORT_RULES).results[0].regret.worst
    assert len(worst) == 5
    for mistake in worst:
        _, output, _ = farkle(*shlex.split(mistake.advise)[1:], "--json")
        regrets = {str(Move(tuple(move["keep"]), move["bank"])): move["cost"] for move in json.loads(output)["moves"]}
        assert (regrets[mistake.played], regrets[mistake.best]) == pytest.approx((mistake.regret, 0), abs=1e-7)


def test_truncated_games_count_as_ties():
    def roll_always(observations, masks):
        return 6 - masks[:, ::-1].argmax(axis=1)

    agent = as_agent(roll_always, "compact", batch=True)
    result = evaluate(agent, [agent], 4, rules=SHORT_RULES).results[0]
    assert (result.truncated, result.win_share, result.mean_rounds) == (4, 0.5, 1_000)


def test_opponent_list_forms_one_matchup():
    result = evaluate("max-score", [["random", "heuristic"]], 600).results[0]
    assert (result.opponent, len(result.by_seat), result.adjusted) == ("random, heuristic", 3, None)
    assert 0.4 < result.win_share < 0.6


def test_unsolvable_rules_disable_adjustment(capsys):
    assert evaluate("max-score", ["random"], 10, rules={"target": 100_000}).results[0].adjusted is None
    assert "without exact values: with target 100,000" in capsys.readouterr().err


class IllegalAgent:
    def choose(self, state):
        return Move((1,) * 6, True)


@pytest.mark.parametrize(
    "agent", [lambda observation, mask: 0, lambda observation, mask: None, lambda *_: 1.0, IllegalAgent]
)
def test_illegal_move_error_names_agent_and_state(agent):
    with pytest.raises(IllegalMoveError, match=r"(<lambda>|IllegalAgent):? .*State\(dice="):
        evaluate(agent, ["random"], 10, exact=False)


def test_agent_mutating_positions_does_not_change_games():
    reference_agent = load("max-score")

    class MutatingAgent(BatchAgent):
        def act(self, positions):
            moves = reference_agent.act(positions)
            positions.games["scores"], positions.games["roll"] = 9_950, 0
            return moves

    results = [
        evaluate(agent, ["heuristic"], 200, rules=SHORT_RULES).results[0] for agent in (reference_agent, MutatingAgent)
    ]
    assert results[0].to_dict() == results[1].to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"games": 0}, "games"),
        ({"seed": -1}, "seed"),
        ({"players": 9}, "players"),
        ({"players": 1, "against": ["random"]}, "no opponents"),
        ({"players": 4, "against": [["random", "heuristic"]]}, "requires 3 opponent"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(FarkleError, match=message):
        evaluate("random", **arguments)
