from farkle_agents import evaluate
from farkle_env.solver import solve


def test_two_player_model_is_near_optimal():
    assert evaluate("ppo", ["optimal"], 4_000, seed=1).results[0].adjusted.win_share > 0.4993


def test_solo_model_is_near_optimal():
    result = evaluate("ppo", games=2_000, seed=1, players=1).results[0]
    assert result.adjusted.interval[0] > 0.9998 * solve("lite", 1).opening_value


def test_four_player_model_beats_max_score():
    assert evaluate("ppo", ["max-score"], 40_000, seed=1, players=4).results[0].interval[0] > 0.25
