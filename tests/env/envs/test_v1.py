import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import api_test

import farkle_env
from farkle_env import AllSeatsEnv, Positions, State
from farkle_env.core import RULES_ATTRIBUTE
from helpers import any_rules


def test_check_env_passes_without_warnings():
    with warnings.catch_warnings(action="error"):
        check_env(gym.make("farkle_env:Farkle-v1").unwrapped)


@pytest.mark.filterwarnings("ignore:Observation is not a NumPy array", "ignore:Observation space for each agent")
def test_pettingzoo_v1_passes_api_test():
    farkle_env.aec_env()
    env = pettingzoo.make("aec", "farkle_env/Farkle-v1", players=3, start_states="random")
    assert (env.actions, env.reward, env.observation_bounds) == ("compact", "shaped", "tight")
    api_test(env, num_cycles=300)


def test_v0_is_not_reported_as_deprecated():
    code = "import gymnasium; gymnasium.make('farkle_env:Farkle-v0')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr == ""


@given(any_rules, st.integers(2, 8))
def test_observations_equal_those_of_v0(rules, players):
    options = {"rules": rules, "opponents": ["random"] * (players - 1), "actions": "compact", "num_envs": 50}
    v0, v1 = (gym.make_vec(f"Farkle-v{version}", illegal_action="nearest", **options) for version in (0, 1))
    space, rng = v1.single_observation_space, np.random.default_rng(0)
    assert getattr(space, RULES_ATTRIBUTE) == getattr(v0.single_observation_space, RULES_ATTRIBUTE)
    assert (v0.reset(seed=0)[0] == v1.reset(seed=0)[0]).all() and (space.low < space.high).all()
    for actions in rng.integers(7, size=(30, 50)):
        observations = v1.step(actions)[0]
        assert (observations == v0.step(actions)[0]).all()
        assert ((space.low <= observations) & (observations <= space.high)).all()


@pytest.mark.parametrize("scores", [(10**8,), (10**8, -2_500), (-2_500, 10**8, 9_950)])
@pytest.mark.parametrize("dice", [(1,) * 6, (5,)])
def test_extreme_states_are_clipped_to_valid_observations(scores, dice):
    state = State(dice, scores, player=len(scores) - 1, turn_points=10**8)
    options, reset_options = {"observation_bounds": "tight"}, {"state": state}
    opponents = {"opponents": ["random"] * (state.players - 1)} if state.players > 1 else {}
    env_id = "Farkle-v0" if opponents else "FarkleSolo-v0"
    env = gym.make(env_id, **options, **opponents)
    observation = env.reset(options=reset_options)[0]
    assert observation in env.observation_space
    assert (Positions.from_observations([observation], state.rules, state.players).observations() == observation).all()
    assert (gym.make_vec(env_id, **options, **opponents).reset(options=reset_options)[0] == observation).all()
    assert env.step(65)[0] in env.observation_space
    if opponents:
        assert (AllSeatsEnv(1, state.players, **options).reset(options=reset_options).observation == observation).all()
        aec = farkle_env.aec_env(state.players, **options)
        aec.reset(options=reset_options)
        assert (aec.last()[0]["observation"] == observation).all() and aec.state() in aec.state_space


def test_rescaled_observations_distinguish_all_scores():
    env = gym.wrappers.RescaleObservation(gym.make("Farkle-v1"), np.float32(-1), np.float32(1))
    observations = [env.reset(options={"state": State((1,), (score, 0))})[0] for score in range(0, 10_000, 50)]
    assert np.diff(np.array(observations)[:, farkle_env.observation_names().index("score_0")]).min() > 0.002
