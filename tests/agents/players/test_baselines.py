from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import reference_search
from farkle_agents import evaluate, load
from farkle_agents.players import BASELINES
from farkle_env import PRESETS, FarkleError, Move, Positions, State, load_rules, score
from farkle_env.solver import solve_long_run
from helpers import ENDINGS, SHORT_RULES, any_rules, sample_decision_states


def test_random_is_uniform_over_legal_moves():
    state = State((1, 1, 1, 2, 5, 5))
    actions = load("random").act(Positions.of([state] * 20_000, np.random.default_rng(0)))
    counts = Counter(map(state.move_of, actions))
    assert counts.keys() == set(state.moves())
    assert chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("points", [0, 325, 1_000])
def test_threshold_keeps_best_dice_and_banks_at_threshold(points):
    agent = load(f"threshold:{points}")
    for state in sample_decision_states("boxed", count=300):
        keep = max((move.keep for move in state.moves()), key=lambda keep: score(keep, "boxed"))
        should_bank = Move(keep, True) in state.moves() and state.turn_points + score(keep, "boxed") >= points
        assert agent.choose(state) == Move(keep, should_bank)


@pytest.mark.parametrize("name", ["heuristic", "max-score"])
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("players", [2, 4])
def test_endgame_override_banks_certain_win_and_avoids_certain_loss(name, ending, players):
    agent, case_counts = load(name), Counter()
    for state in sample_decision_states({"target": 1_000, "ending": ending}, players, count=1_000):
        bank_afterstates = [state.after(move) for move in state.moves() if move.bank]
        move = agent.choose(state)
        if any(after.over and after.win_shares()[state.player] == 1 for after in bank_afterstates):
            assert move.bank and state.after(move).win_shares()[state.player] == 1
            case_counts["win"] += 1
        elif bank_afterstates and all(
            after.scores[state.player] < max(after.scores) >= 1_000 for after in bank_afterstates
        ):
            assert not move.bank
            case_counts["loss"] += 1
    assert case_counts["win"] and (case_counts["loss"] or ending == "immediate")


@pytest.mark.parametrize("name", ["heuristic", "max-score"])
def test_baseline_keeps_last_two_ones_for_hot_dice(name):
    assert load(name).choose(State((1, 1), turn_points=400)) == Move((1, 1))


@pytest.mark.parametrize("preset", ["lite", "zilch", "basic"])
def test_max_score_attains_long_run_optimum(preset):
    rules = {"preset": preset, "solo_rounds": 2_000, "score_floor": -100_000}
    low, high = evaluate("max-score", games=2_000, rules=rules, players=1, exact=False).results[0].interval
    margin = (high - low) / 2
    assert low - margin < 2_000 * solve_long_run(load_rules(preset)).points_per_turn < high + margin


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("players", [1, 2, 8])
def test_baselines_finish_games_for_all_presets_and_player_counts(preset, players):
    for name in BASELINES:
        result = evaluate(
            name, None if players == 1 else [name], 400, rules=preset, players=players, exact=False
        ).results[0]
        assert result.truncated == 0 and result.mean_score > 0
        if players > 1:
            assert result.win_share == pytest.approx(1 / players, abs=3.5 * np.sqrt((players - 1) / 400) / players)


@settings(max_examples=20)
@given(any_rules, st.integers(1, 8), st.sampled_from([0, 325, 1_500]), st.integers(0, 2**32))
def test_search_plays_best_move_of_reference(rules, players, budget, seed):
    for state in sample_decision_states(rules, players, count=4, seed=seed):
        values = reference_search.compute_move_values(state, budget)
        move = load(f"search:{budget}").choose(state)
        assert values[move] == pytest.approx(max(values.values()), rel=1e-12, abs=1e-12)


def test_search_move_is_independent_of_batch():
    agent, states = load("search"), sample_decision_states({"preset": "zilch", "target": 3_000}, 3, count=150)
    assert agent.act(Positions.of(states)).tolist() == [state.action_of(agent.choose(state)) for state in states]


def test_search_banks_on_tie():
    lost_state = State((1, 1, 1), (50_000, 0), player=1)
    assert load("search").choose(lost_state).bank


@pytest.mark.parametrize(("players", "min_win_rate"), [(2, 0.6), (3, 0.4)])
def test_search_beats_threshold(players, min_win_rate):
    result = evaluate(
        "search:500", ["threshold:300"], 150, rules=SHORT_RULES, players=players, exact=players == 2
    ).results[0]
    assert (result.adjusted or result).win_share > min_win_rate


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("heuristik", "Did you mean 'heuristic'"),
        ("threshold", "needs a value"),
        ("threshold:many", "threshold:N"),
        ("threshold:-1", "threshold:N"),
        ("treshold:abc", "Did you mean 'threshold'"),
        ("random:3", "takes nothing"),
        ("search:x", "search:N"),
        ("runs/nothing", "no model or run"),
        ("~\0", "usable path"),
        ("model:" + "x" * 300, "usable path"),
        ("bot.py", "bot.py:my_agent"),
        ("bot.py:play", "no file bot.py"),
        ("json:nothing", "unknown name 'nothing'"),
    ],
)
def test_load_rejects_invalid_names(name, message):
    with pytest.raises(FarkleError, match=message):
        load(name)


def test_load_normalizes_case_whitespace_and_separators():
    assert [load(name).name for name in (" Max-Score ", "THRESHOLD:1,000")] == ["max-score", "threshold:1000"]
