import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import farkle_env
from farkle_env import AllSeatsEnv, FarkleError, State
from farkle_env.engine import Engine
from helpers import any_rules, sample_decision_states

STATES = [
    State((1, 5), (9_000, 9_500), player=1, turn_points=300, farkles=(2, 1), round=17),
    State((2, 2, 2), (9_900, 9_000)),
    State((5,), (10_500, 9_800), player=1, turn_points=500),
]


def sample_start_games(rules, players, game_count):
    engine = Engine(rules, [None] * players, game_count)
    engine.set_start_states("random")
    engine.seed(engine.all_indices, range(game_count))
    engine.reset(engine.all_indices)
    return engine.get_positions()


@given(any_rules, st.integers(1, 8))
def test_random_states_are_valid_and_nonterminal(rules, players):
    for state in sample_start_games(rules, players, 10).states():
        assert State.from_json(state.to_json()) == state and state.dice_left == 6
        assert players == 1 or max(state.scores) < rules.target


def test_random_states_cover_endgame_and_opening():
    games = sample_start_games("lite", 2, 40_000).games
    scores = games["scores"][:, :2]
    # Exponential deficits in 75% of the games, and otherwise the product of a shared and an own uniform variable.
    expected = 0.75 * (1 - np.exp(-1)) + 0.25 * (0.2 + 0.8 * np.log(0.8))
    assert (scores >= 8_000).mean() == pytest.approx(expected, abs=0.008)
    assert len(np.unique(scores)) == 200 and (scores.max(axis=1) < 1_000).mean() > 0.03
    assert np.bincount(games["farkles"][:, 1]) / len(games) == pytest.approx([0.75, 0.1875, 0.0625], abs=0.008)
    assert (games["player"] == games["seat"]).all() and games["player"].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_listed_states_are_sampled_uniformly_at_every_autoreset(mode):
    env, counts = gym.make_vec("Farkle-v1", 100, start_states=STATES, autoreset_mode=mode), Counter()
    env.reset(seed=0)
    was_done = np.zeros(100, bool)
    for _ in range(20):
        *_, terminated, _, info = env.step(np.zeros(100, int))
        states = env.states
        for index in np.flatnonzero(was_done if mode == "next_step" else terminated):
            counts[states[index]] += 1
            assert info["seat"][index] == states[index].player
        was_done = terminated
    assert counts.keys() == set(STATES) and counts.total() > 300 and chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("start_states", ["random", STATES])
def test_interfaces_sample_equal_states_for_equal_seeds(start_states):
    batch, aec = AllSeatsEnv(20, start_states=start_states), farkle_env.aec_env(start_states=start_states)
    single = pickle.loads(pickle.dumps(gym.make("Farkle-v0", start_states=start_states).unwrapped))
    batch.reset(seed=0)
    match_count = 0
    for seed, expected in enumerate(batch.states):
        aec.reset(seed=seed)
        assert aec.position == expected
        if single.reset(seed=seed)[1]["seat"] == expected.player:  # unless the agent's first roll is a farkle
            assert single.state == expected
            match_count += 1
    assert match_count > 15 and len(set(batch.states)) >= 3


def test_all_seats_autoreset_uses_start_states():
    env = AllSeatsEnv(4, start_states=[STATES[2]], actions="compact")
    env.reset(seed=0)
    assert env.step([0] * 4).terminated.all() and env.states == [STATES[2]] * 4


def test_fixed_seat_and_state_option_take_precedence():
    env = gym.make("Farkle-v0", start_states=STATES[:1], seat=0).unwrapped
    assert env.reset(seed=0)[1]["seat"] == 0 and env.state != STATES[0]
    env.reset(options={"state": STATES[1]})
    assert env.state == STATES[1]


@pytest.mark.parametrize("start_states", ["random", sample_decision_states(players=1, count=5)])
def test_solo_return_excludes_start_score(start_states):
    env = gym.make("FarkleSolo-v0", actions="compact", illegal_action="nearest", start_states=start_states)
    start_scores = []
    for seed in range(10):
        engine = Engine("lite", [None])
        engine.set_start_states(start_states)
        engine.seed(engine.all_indices, [seed])
        engine.reset(engine.all_indices)
        start_scores.append(engine.get_state().scores[0])
        env.reset(seed=seed)
        episode_return, terminated = 0.0, False
        while not terminated:
            _, reward, terminated, _, info = env.step(0)
            episode_return += reward
        assert episode_return == pytest.approx((info["scores"][0] - start_scores[-1]) / 1_000)
    assert any(start_scores)


def test_listed_states_round_trip_through_spec_json():
    env = gym.make(EnvSpec.from_json(gym.make("Farkle-v1", start_states=STATES).spec.to_json()))
    assert env.unwrapped.start_states == tuple(STATES)


@pytest.mark.parametrize(
    ("start_states", "message"),
    [
        ("endgame", "opening, random. Or pass a list of State"),
        (None, "opening, random"),
        ([], "at least one State"),
        ([State(scores=(10_000, 0))], "no terminal state"),
        (["random"], "must be a farkle_env.State"),
        ([State(scores=(0, 0, 0))], "3 scores"),
        ([State(rules="kcd")], "has the rules kcd"),
    ],
)
def test_invalid_start_states_are_rejected(start_states, message):
    with pytest.raises(FarkleError, match=message):
        gym.make("Farkle-v1", start_states=start_states)
