import os
import subprocess
import sys

import numpy as np
import pytest

import reference_game
import reference_solver
from farkle_agents import evaluate
from farkle_env import FarkleError, State, load_rules
from farkle_env.solver import (
    UnsolvableError,
    check_solvable,
    compute_best_turn_points,
    solution,
    solve,
    solve_long_run,
    sweep,
    values,
)
from farkle_env.solver.cache import get_cache_path
from helpers import ENDINGS, SHORT_RULES, sample_decision_states

TINY_RULES = {"target": 600, "score_floor": -100, "farkle_penalty": 100}


@pytest.mark.parametrize(
    ("rules", "points"), [("lite", 551.43682), ("basic", 446.57144), ("kcd", 564.43762), ("boxed", 542.06324)]
)
def test_best_single_turn_matches_known_points(rules, points):
    assert compute_best_turn_points(rules) == pytest.approx(points, abs=5e-6)


@pytest.mark.parametrize(("rules", "points", "tolerance"), [("lite", 548.59254, 5e-6), ("zilch", 620.855, 5e-4)])
def test_long_run_points_per_turn_match_known_values(rules, points, tolerance):
    assert solve_long_run(load_rules(rules)).points_per_turn == pytest.approx(points, abs=tolerance)


def test_solo_opening_value_matches_known_value():
    assert solve("lite", 1).opening_value == pytest.approx(5_490.9676, abs=5e-5)


@pytest.mark.parametrize(
    ("rules", "handicap", "win_rate"),
    [
        ("lite", 0, 0.479481),
        ("basic", 0, 0.536953),
        ("basic", 200, 0.504002),
        ({**SHORT_RULES, "ending": "last_chance"}, 0, 0.564290),
        pytest.param("facebook", 0, 0.534870, marks=pytest.mark.verify),
    ],
)
def test_first_player_win_rate_matches_known_values(rules, handicap, win_rate):
    assert solve(rules).value(State(scores=(0, handicap), rules=rules)) == pytest.approx(win_rate, abs=1e-6)


def sample_rules(seed):
    rng = np.random.default_rng(seed)
    choices = {
        "target": [300, 400, 500],
        "score_floor": [0, -100],
        "min_bank": [0, 150, 300],
        "opening_minimum": [0, 350],
        "ties": ["shared", "first"],
    }
    fields = {name: options[rng.integers(len(options))] for name, options in choices.items()}
    fields |= {"ending": ENDINGS[seed % 3], "farkle_penalty": [100, 0][seed % 2], "solo_rounds": 4}
    return load_rules({"preset": ["basic", "facebook", "zilch", "boxed"][seed % 4], **fields})


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.verify) for seed in range(3, 12))])
def test_values_match_reference_value_iteration(seed):
    rules = sample_rules(seed)
    expected = reference_solver.solve_two_players(reference_game.to_reference_rules(rules))
    states = []
    for seat, own_farkles, other_farkles, own_units, other_units in np.ndindex(expected.shape):
        scores, order = (rules.score_floor + 50 * own_units, rules.score_floor + 50 * other_units), -1 if seat else 1
        states.append(State((), scores[::order], seat, 0, (own_farkles, other_farkles)[::order], rules=rules))
    assert np.abs(solve(rules).values(states) - expected.ravel()).max() < 1e-6
    assert solve(rules, 1).opening_value == pytest.approx(
        reference_solver.solve_solo(reference_game.to_reference_rules(rules)), abs=1e-3
    )


def get_values_for_seat(solved, states, seat):
    values = solved.values(states)
    return np.where([state.player == seat for state in states], values, 1 - values)


@pytest.mark.parametrize(
    ("rules", "players"), [("lite", 2), ("lite", 1), *(({**SHORT_RULES, "ending": ending}, 2) for ending in ENDINGS)]
)
def test_bellman_equations_hold(rules, players):
    solved, tolerance = solve(rules, players), 1e-6 if players == 2 else 1e-4
    extreme_states = [State((1, 1), (0,) * players, turn_points=30_000, rules=rules)]
    for state in sample_decision_states(rules, players, count=40) + extreme_states:
        values = solved.move_values(state)
        afterstates = [state.after(move) for move in values]
        assert list(values.values()) == pytest.approx(
            get_values_for_seat(solved, afterstates, state.player), abs=tolerance
        )
        assert solved.value(state) == pytest.approx(max(values.values()), abs=1e-11)
        if not (afterstate := afterstates[-1]).over:
            rolls, probabilities = zip(*afterstate.outcomes(), strict=True)
            expected = (
                get_values_for_seat(solved, [afterstate.after_roll(roll) for roll in rolls], afterstate.player)
                @ probabilities
            )
            assert solved.value(afterstate) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("rules", [SHORT_RULES, {"preset": "zilch", **SHORT_RULES}])
@pytest.mark.parametrize("players", [1, 2])
def test_values_are_independent_of_truncation_horizon(rules, players, monkeypatch):
    rules = load_rules(rules)
    monkeypatch.setattr(sweep, "TOLERANCE", 1e-9)  # so that only the truncation differs
    default_horizon = sweep.solve_values(rules, players, lambda *progress: None)
    horizon = len(sweep.compute_reach_probabilities(rules)) + 100
    for module in (sweep, values):
        monkeypatch.setattr(module, "compute_reach_probabilities", lambda _: np.append(np.ones(horizon), 0))
    extended_horizon = sweep.solve_values(rules, players, lambda *progress: None, truncation_error=0.0)
    assert extended_horizon.last_turn.shape[-1] > default_horizon.last_turn.shape[-1]
    assert np.abs(extended_horizon.starts - default_horizon.starts).max() < (1e-7 if players == 2 else 1e-6)


def test_values_are_independent_of_thread_count(monkeypatch):
    solved = []
    for cores in (1, 3):
        monkeypatch.setattr("os.process_cpu_count", lambda cores=cores: cores)
        solved.append(sweep.solve_values(load_rules(TINY_RULES), 2, lambda *progress: None).starts)
    assert np.array_equal(*solved)


def test_batch_queries_match_single_state_queries():
    solved, states = solve(SHORT_RULES), sample_decision_states(SHORT_RULES, count=200)
    keeps, compact = solved.action_values(states), solved.action_values(states, "compact")
    for state, best, row, compact_row in zip(states, solved.best_actions(states), keeps, compact, strict=True):
        values = solved.move_values(state)
        assert state.move_of(best) == next(iter(values))
        for encoding, action_values in (("keeps", row), ("compact", compact_row)):
            assert (np.isfinite(action_values) == state.action_mask(encoding)).all()
            for action in np.flatnonzero(np.isfinite(action_values)):
                assert action_values[action] == pytest.approx(values[state.move_of(action, encoding)], abs=1e-8)


def test_simulated_optimal_play_matches_opening_value():
    rules = {**SHORT_RULES, "ending": "immediate"}
    first_seat = evaluate("optimal", ["optimal"], 100_000, rules=rules, exact=False).results[0].by_seat[0]
    assert first_seat.win_share == pytest.approx(solve(rules).opening_value, abs=0.007)
    assert first_seat.win_share > 0.55


@pytest.mark.parametrize(
    ("rules", "players", "message"),
    [
        ({"target": 100_000}, 2, r"target 100,000 the game has 75,645,000 states.*limit is 12,000,000"),
        ({"score_floor": -100_000}, 2, "score_floor"),
        ({"solo_rounds": 5_000}, 1, "solo_rounds"),
        ({"min_bank": 8_000}, 2, "min_bank"),
        ("lite", 3, "3 players"),
    ],
)
def test_unsolvable_games_are_rejected(rules, players, message):
    with pytest.raises(UnsolvableError, match=message):
        solve(rules, players)


def test_target_20_000_is_solvable():
    assert check_solvable(load_rules({"target": 20_000}), 2) is None


def test_state_with_different_rules_is_rejected():
    with pytest.raises(FarkleError, match="this solution is for"):
        solve(TINY_RULES).value(State())


@pytest.mark.parametrize("corrupt", [lambda data: data[:100], lambda data: data[:-9] + b"\x7f" * 9, lambda data: b""])
def test_corrupt_cache_is_recomputed(corrupt, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FARKLE_CACHE_DIR", str(tmp_path))

    def is_recomputed():
        solution._load_solution.cache_clear()
        solve(TINY_RULES)
        return "Solving" in capsys.readouterr().err

    assert is_recomputed() and not is_recomputed()
    path = get_cache_path(load_rules(TINY_RULES), 2)
    path.write_bytes(corrupt(path.read_bytes()))
    assert is_recomputed() and not is_recomputed()
    monkeypatch.setattr("farkle_env.solver.cache.SOLUTION_FORMAT", 2)
    assert is_recomputed()


def test_concurrent_processes_solve_once(tmp_path):
    program = [
        sys.executable,
        "-c",
        "from farkle_env.solver import solve; print(solve({'target': 3000}).opening_value)",
    ]
    environment = {**os.environ, "FARKLE_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen(program, env=environment, stdout=-1, stderr=-1, text=True) for _ in range(2)]
    (first, first_stderr), (second, second_stderr) = (process.communicate() for process in processes)
    assert first == second and 0 < float(first) < 1
    assert (first_stderr + second_stderr).count("Solving") == 1
