import numpy as np
import pytest

from farkle_agents import load
from farkle_agents.players.optimal import Optimal
from farkle_env import Positions, State
from farkle_env.engine import Engine
from farkle_env.solver import Solution, run_query, solve
from helpers import SHORT_RULES, sample_decision_states

LAST_CHANCE_RULES = {**SHORT_RULES, "ending": "last_chance"}


def create_uncached_solution(rules, players):
    solution = solve(rules, players)
    return Solution(solution.rules, players, solution._values)


@pytest.mark.parametrize(("rules", "players"), [(SHORT_RULES, 2), (LAST_CHANCE_RULES, 2), ("lite", 1)])
def test_results_are_independent_of_cache_order_and_thread_count(rules, players):
    games = Positions.of(sample_decision_states(rules, players, count=400)).games
    moves, order = np.zeros(len(games), int), np.random.default_rng(0).permutation(len(games))
    expected = run_query(create_uncached_solution(rules, players), games, 128, moves)
    solution = create_uncached_solution(rules, players)
    for thread_count in (1, 3, 20):
        with solution.limit_cache(1):  # every miss evicts a page
            actual = run_query(solution, games.take(order), 128, moves, thread_count)
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(actual_array, expected_array[order])


@pytest.mark.parametrize(("rules", "scores"), [("lite", (300, 2_000)), (LAST_CHANCE_RULES, (0, 0)), ("lite", (500,))])
@pytest.mark.parametrize("turn_points", [0, 1_500, 1_750, 3_200])
def test_roll_values_are_consistent_across_pages(rules, scores, turn_points):
    """With few dice and 0 points, the state is unreachable, and has a page of its own."""
    solution = solve(rules, len(scores))
    for dice_left in range(1, 5):
        state = State(scores=scores, turn_points=turn_points, dice_left=dice_left, rules=rules)
        rolls, probabilities = zip(*state.outcomes(), strict=True)
        successors = [state.after_roll(roll) for roll in rolls]
        values = solution.values(successors)
        expected = np.where([each.player == 0 for each in successors], values, 1 - values) @ probabilities
        assert solution.value(state) == pytest.approx(expected, abs=1e-6)


def test_equivalent_keeps_have_equal_values_and_regrets():
    solution, state = solve(SHORT_RULES), State((1, 1, 2, 5), turn_points=300, rules=SHORT_RULES)
    analysis = solution.analyze([state])
    legal_keeps = [0b0001, 0b0010, 0b0011, 0b1000, 0b1001, 0b1010, 0b1011]
    moves = np.flatnonzero(np.isfinite(analysis.move_values[0]))
    assert moves.tolist() == [*legal_keeps, *(keep + 64 for keep in legal_keeps)]
    assert analysis.move_values[0, 0b1010] == solution.move_values(state)[state.move_of(0b1001)]
    regrets = run_query(solution, Positions.of([state] * len(moves)).games, moves=moves).regrets
    np.testing.assert_array_equal(regrets, analysis.values - analysis.move_values[0, moves])


def play_games(agents, **callbacks):
    engine = Engine(SHORT_RULES, agents, 200, **callbacks)
    engine.seed(engine.all_indices, range(200))
    engine.reset(engine.all_indices)
    engine.advance(engine.all_indices)
    return engine.games["scores"].tolist(), engine.games["decision_count"].tolist()


@pytest.mark.parametrize("agents", [["optimal"], ["optimal", "best-response:threshold:300"]])
def test_whole_turns_equal_a_query_for_each_move(agents):
    expected = play_games(agents, move_callback=lambda positions, moves: None)
    assert play_games(agents) == play_games(agents, roll_callback=lambda positions, rolls: None) == expected


def test_overridden_act_is_played_instead_of_whole_turns():
    class HeuristicSubclass(Optimal):
        def act(self, positions):
            return load("heuristic").act(positions)

    patched_agent = Optimal()
    patched_agent.act = load("heuristic").act
    expected = play_games(["heuristic", "random"])
    assert play_games([HeuristicSubclass(), "random"]) == play_games([patched_agent, "random"]) == expected
    assert play_games(["optimal", "random"]) != expected
