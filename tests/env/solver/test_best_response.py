import json
import pickle

import numpy as np
import pytest

import farkle_agents
import reference_game
import reference_solver
from farkle_agents.players.optimal import Optimal
from farkle_env import PRESETS, FarkleError, Pool, State, load_rules
from farkle_env.agents import TableAgent, TablePolicy
from farkle_env.core import BEST_KEEP_COLUMN, KEEP_SIZE, get_tables
from farkle_env.solver import UnsolvableError, solution, solve
from farkle_env.solver.cache import get_cache_path
from helpers import ENDINGS, SHORT_RULES, sample_decision_states

TINY_RULES = {"target": 400, "score_floor": -100, "farkle_penalty": 100}
THRESHOLDS = (600, 350, 200)
verify = pytest.mark.verify


class FarkleThresholdAgent(TableAgent):
    """Keeps the most points, and banks from a threshold that depends on its farkle count."""

    name = "farkle-threshold"

    def __init__(self, thresholds=THRESHOLDS):
        self.thresholds = thresholds

    def get_policy(self, rules):
        tables = get_tables(rules)[0]
        totals = 50 * np.arange(max(self.thresholds) // 50 + 1)[:, None] + tables["max_points"]
        prefers_bank = totals >= np.reshape(self.thresholds, (3, 1, 1))
        keep_size = KEEP_SIZE[tables["best_keep"][:, BEST_KEEP_COLUMN]]
        return TablePolicy.build(rules, keep_size, prefers_bank, use_endgame_override=True)


OPPONENTS = {
    "random": ("random", reference_solver.play_randomly),
    "threshold": ("threshold:450", reference_solver.create_threshold_policy([450] * 3, False)),
    "override": (FarkleThresholdAgent(), reference_solver.create_threshold_policy(THRESHOLDS, True)),
}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [({"target": 2_000}, (0.4671494, 0.5635444)), pytest.param("lite", (0.4888844, 0.5348746), marks=verify)],
)
def test_win_rates_against_max_score(rules, expected, farkle):
    exit_code, output, _ = farkle("solve", "--rules", json.dumps(rules).strip('"'), "--opponent", "max-score", "--json")
    assert exit_code == 0
    assert json.loads(output)["win_share_by_seat"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("opponent", "fields"),
    [
        ("random", {"preset": "basic", "opening_minimum": 350}),
        ("override", {"preset": "basic", "ending": "finish_round", "min_bank": 150}),
        *(
            pytest.param(opponent, {"preset": preset, "ending": ending, **fields}, marks=verify)
            for opponent in OPPONENTS
            for preset, ending, fields in [
                ("lite", "finish_round", {"ties": "first"}),
                ("zilch", "last_chance", {"opening_minimum": 350}),
                ("boxed", "last_chance", {"ties": "first"}),
                ("facebook", "immediate", {}),
            ]
        ),
        pytest.param("threshold", {"preset": "kcd", "farkle_penalty": 0, "ending": "finish_round"}, marks=verify),
    ],
)
def test_values_match_reference_solver(opponent, fields):
    rules, (agent, policy) = load_rules(TINY_RULES | fields), OPPONENTS[opponent]
    extra_units = 120 if fields["preset"] == "basic" else reference_solver.MAX_EXTRA_UNITS
    expected = reference_solver.solve_two_players(reference_game.to_reference_rules(rules), policy, extra_units)
    states = []
    for seat, farkles, opponent_farkles, *indices in np.ndindex(expected.shape):
        scores, order = tuple(rules.score_floor + 50 * index for index in indices), -1 if seat else 1
        states.append(State((), scores[::order], seat, 0, (farkles, opponent_farkles)[::order], rules=rules))
    assert np.abs(solve(rules, opponent=agent).values(states) - expected.ravel()).max() < 1e-6


@pytest.mark.parametrize(
    ("opponent", "rules"),
    [
        ("heuristic", {"preset": "boxed", "target": 1_000}),
        *(
            pytest.param(opponent, {"preset": preset, **SHORT_RULES}, marks=verify)
            for opponent in ("random", "threshold:5000", "heuristic", "max-score")
            for preset in PRESETS
        ),
    ],
)
def test_simulated_best_response_matches_solved_value(opponent, rules):
    game_count = 40_000
    result = farkle_agents.evaluate(f"best-response:{opponent}", [opponent], game_count, rules=rules, exact=False)
    expected = np.array(solve(rules, opponent=opponent).opening_values_by_seat)
    standard_errors = np.sqrt(expected * (1 - expected) / (game_count / 2))
    assert (np.abs([seat.win_share for seat in result.results[0].by_seat] - expected) < 4 * standard_errors).all()


@pytest.mark.parametrize("ending", ENDINGS)
def test_best_response_is_at_least_minimax_value(ending):
    rules = TINY_RULES | {"ending": ending}
    states = sample_decision_states(rules)
    gains = solve(rules, opponent="threshold:300").values(states) - solve(rules).values(states)
    assert gains.min() > -1e-6 and gains.max() > 0.01


def test_optimal_opponent_gives_minimax_solution():
    minimax = solve(TINY_RULES)
    assert solve(TINY_RULES, opponent="optimal") is minimax
    assert sum(minimax.opening_values_by_seat) == pytest.approx(1, abs=1e-6)


class NoisyOptimal(Optimal):
    def act(self, positions):
        return positions.action_masks().argmax(axis=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"opponent": "search"}, "opponent 'search.*Use random, threshold:N"),
        ({"opponent": NoisyOptimal()}, "not a single lookup table"),
        ({"opponent": Pool(["random", "heuristic"])}, "pool of random, heuristic"),
        ({"opponent": "random", "players": 1}, "needs players=2"),
        ({"opponent": "random", "players": 3}, "3 players"),
        ({"opponent": FarkleThresholdAgent(), "rules": "kcd"}, "depends on the farkle count"),
    ],
)
def test_unsolvable_opponent_is_rejected(arguments, message):
    with pytest.raises(UnsolvableError, match=message):
        solve(**arguments)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("best-response", "needs a value after a colon"),
        ("best-response:max-scor", "Did you mean 'max-score'"),
        ("best-response:search", "best-response:search.* cannot play this game"),
        ("best-response:bot.py:Bot", "needs a registered agent"),
    ],
)
def test_invalid_best_response_name_is_rejected(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bot.py").write_text("raise RuntimeError('imported')")
    with pytest.raises(FarkleError, match=message):
        farkle_agents.load(name, "lite")


def test_cache_key_depends_on_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FARKLE_CACHE_DIR", str(tmp_path))
    rules = TINY_RULES | {"ending": "immediate", "target": 800}
    solved = [solve(rules, opponent=FarkleThresholdAgent([points] * 3)) for points in (300, 700)]
    assert abs(solved[0].opening_value - solved[1].opening_value) > 0.001
    assert capsys.readouterr().err.count("against farkle-threshold") == 2
    solution._load_solution.cache_clear()
    assert pickle.loads(pickle.dumps(solved[1])).opening_values_by_seat == solved[1].opening_values_by_seat
    assert "Solving" not in capsys.readouterr().err


def test_minimax_cache_key_is_stable():
    assert get_cache_path(load_rules("lite"), 2).stem == "solution-1147c778fcd7808aa9e531bb"
