"""Drives the native vector environment and FarkleVecEnv through the same calls as the libraries' own classes."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as vector_wrappers
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from farkle_agents.training.vec_env import FarkleVecEnv
from farkle_env import FarkleError, Pool, State, load_rules
from farkle_env.wrappers import ExactInfo, MaskInObservation, VectorExactInfo, VectorMaskInObservation
from helpers import SHORT_RULES, sample_legal_actions

NUM_ENVS = 9
NEXT_STEP, SAME_STEP, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
START_STATE = State((1, 1, 1), (1_500, 1_000), player=1, rules=SHORT_RULES)


def choose_random_action(observation, mask, rng):
    return sample_legal_actions(mask, rng)


CONFIGS = {
    "default": {"id": "Farkle-v0", "rules": SHORT_RULES},
    "python_opponents": {
        "id": "Farkle-v0",
        "rules": SHORT_RULES,
        "opponents": [choose_random_action, Pool(["random", "heuristic"])],
        "actions": "compact",
    },
    "v1": {"id": "Farkle-v1", "rules": SHORT_RULES, "start_states": "random", "max_episode_steps": 9},
    "listed_start_states": {
        "id": "Farkle-v1",
        "rules": SHORT_RULES,
        "opponents": [Pool(["random", "heuristic"])],
        "start_states": [START_STATE, State(scores=(500, 1_900), rules=SHORT_RULES)],
    },
    "two_pools": {"id": "Farkle-v1", "rules": SHORT_RULES, "opponents": [Pool(["random", "heuristic"])] * 2},
    "solo": {"id": "FarkleSolo-v0", "rules": {"solo_rounds": 1}, "max_episode_steps": -1},
    "time_limit": {"id": "Farkle-v0", "rules": SHORT_RULES, "max_episode_steps": 7, "disable_env_checker": True},
    "solo_time_limit": {"id": "FarkleSolo-v0", "rules": {"solo_rounds": 1}, "max_episode_steps": 1},
}


def assert_equal(actual, expected):
    """Compare nested results exactly, dtypes included, except for the wall-clock time in episode statistics."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected.keys() - {"t"}:
            assert_equal(actual[key], expected[key])
    elif isinstance(expected, tuple | list) or (isinstance(expected, np.ndarray) and expected.dtype == object):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_equal(actual_item, expected_item)
    elif isinstance(expected, np.ndarray):
        assert actual.dtype == expected.dtype
        assert np.array_equal(actual, expected, equal_nan=True)
    else:
        assert actual == expected


class EnvPair:
    """Calls a method on both environments, asserts equal results and returns the native one."""

    def __init__(self, native, reference):
        self.native, self.reference = native, reference

    def __getattr__(self, name):
        def call_both(*args, **kwargs):
            result = getattr(self.native, name)(*args, **kwargs)
            assert_equal(result, getattr(self.reference, name)(*args, **kwargs))
            return result

        return call_both


def make_vector_pair(config="default", mode=NEXT_STEP, wrap=lambda env: env, **kwargs):
    make_vec = partial(gym.make_vec, num_envs=NUM_ENVS, **CONFIGS[config], **kwargs)
    reference = make_vec(vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    return EnvPair(wrap(make_vec(autoreset_mode=mode)), wrap(reference))


def step_vector_pair(pair, step_count=100):
    """Step with random legal actions and return the number of finished episodes."""
    rng, episode_count = np.random.default_rng(0), 0
    native, reference = pair.native, pair.reference
    for _ in range(step_count):
        _, _, terminated, truncated, _ = pair.step(sample_legal_actions(native.unwrapped.action_masks(), rng))
        is_done = terminated | truncated
        episode_count += is_done.sum()
        if native.metadata["autoreset_mode"] is DISABLED and is_done.any():
            # Only the observations are comparable: the reference omits the infos of the other games.
            assert_equal(*(env.reset(options={"reset_mask": is_done.copy()})[0] for env in (native, reference)))
    return episode_count


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("config", CONFIGS)
def test_vector_env_steps_like_sync_vector_env(config, mode):
    pair = make_vector_pair(config, mode)
    for name in ("observation_space", "action_space", "single_observation_space", "single_action_space", "metadata"):
        assert getattr(pair.native, name) == getattr(pair.reference, name)
    assert pair.native.autoreset_mode is mode
    pair.reset(seed=11)
    assert step_vector_pair(pair) > NUM_ENVS
    for seed in (None, [None, 5, 2**70] * 3):
        pair.reset(seed=seed)
        step_vector_pair(pair, 10)
        pair.get_attr("np_random_seed")
    pair.close()
    assert pair.native.closed


VECTOR_WRAPPERS = {
    "TransformReward": (partial(vector_wrappers.TransformReward, func=lambda reward: 3 * reward + 1), AutoresetMode),
    "ClipReward": (partial(vector_wrappers.ClipReward, min_reward=0), AutoresetMode),
    "NormalizeReward": (vector_wrappers.NormalizeReward, AutoresetMode),
    "NormalizeObservation": (vector_wrappers.NormalizeObservation, [NEXT_STEP]),
    "TransformObservation": (partial(vector_wrappers.TransformObservation, func=np.tanh), [NEXT_STEP, DISABLED]),
    "DictInfoToList": (vector_wrappers.DictInfoToList, AutoresetMode),
    # A partial reset of SyncVectorEnv removes `reset_mask` from the options before this wrapper reads it.
    "RecordEpisodeStatistics": (vector_wrappers.RecordEpisodeStatistics, [NEXT_STEP, SAME_STEP]),
    "VectorMaskInObservation": (partial(VectorMaskInObservation, library="torchrl"), AutoresetMode),
}


@pytest.mark.parametrize(
    ("name", "mode"), [(name, mode) for name, (_, modes) in VECTOR_WRAPPERS.items() for mode in modes]
)
def test_vector_wrappers_give_equal_results(name, mode):
    pair = make_vector_pair("time_limit", mode, VECTOR_WRAPPERS[name][0])
    pair.reset(seed=0)
    assert step_vector_pair(pair, 30) > NUM_ENVS


@pytest.mark.parametrize("mode", AutoresetMode)
def test_reset_options_apply_to_first_episode_of_every_game(mode):
    pair = make_vector_pair(mode=mode)
    pair.reset(seed=0, options={"state": START_STATE, "dice": [(1,) * 6] * 5, "unknown": 1})
    *_, terminated, _, _ = pair.step(np.full(NUM_ENVS, 0b1000111))  # banks 1,000 and wins
    assert terminated.all()
    if mode is DISABLED:
        pair.reset()
    step_vector_pair(pair, 5)


@pytest.mark.parametrize("render_mode", [None, "ansi", "human", "rgb_array"])
def test_vector_env_members_match_sync_vector_env(render_mode, capsys):
    pair = make_vector_pair(render_mode=render_mode)
    pair.reset(seed=3)
    for name in ("rules", "seat", "actions", "illegal_action", "players", "state", "render_mode", "action_space"):
        pair.get_attr(name)
    pair.call("action_masks")
    capsys.readouterr()
    pair.render()
    output = capsys.readouterr().out
    assert bool(output) == (render_mode == "human") and output == 2 * output[: len(output) // 2]

    pair.set_attr("label", list(range(NUM_ENVS)))
    assert pair.get_attr("label") == tuple(range(NUM_ENVS))
    for env in (pair.native, pair.reference):
        env.set_attr("np_random", [np.random.default_rng(index) for index in range(NUM_ENVS)])
        with pytest.raises(AttributeError):
            env.get_attr("unknown")
        with pytest.raises(ValueError, match="length"):
            env.set_attr("label", [0])
        for name, value in {"rules": load_rules("kcd"), "opponents": "random", "seat": 1}.items():
            with pytest.raises(FarkleError, match=f"{name} is read-only"):
                env.set_attr(name, value)
    assert pair.get_attr("np_random_seed") == (-1,) * NUM_ENVS
    step_vector_pair(pair, 5)


def record_success(env):
    """Add `is_success` to the reference, from the final state."""

    class SuccessInfo(gym.Wrapper):
        def step(self, action):
            *transition, info = self.env.step(action)
            state = self.unwrapped.state
            if any(transition[2:]) and state.players > 1:
                info["is_success"] = state.over and state.win_shares()[info["seat"]] == 1
            return *transition, info

    return SuccessInfo(env)


def make_sb3_pair(config="default", wrappers=(lambda env: env,) * 2, full_infos=True, **kwargs):
    wrap_vector, wrap_single = wrappers
    kwargs |= CONFIGS[config]
    native = FarkleVecEnv(wrap_vector(gym.make_vec(num_envs=NUM_ENVS, autoreset_mode=SAME_STEP, **kwargs)), full_infos)
    reference = DummyVecEnv([lambda: wrap_single(record_success(Monitor(gym.make(**kwargs))))] * NUM_ENVS)
    pair = EnvPair(native, reference)
    pair.seed(4)
    return pair


def step_sb3_pair(pair, step_count=40):
    """Step with random legal actions and return the number of finished episodes."""
    rng, episode_count = np.random.default_rng(0), 0
    for _ in range(step_count):
        episode_count += pair.step(sample_legal_actions(pair.env_method("action_masks"), rng))[2].sum()
        assert_equal(pair.native.unwrapped.reset_infos, pair.reference.unwrapped.reset_infos)
    return episode_count


def transform_reward(reward):
    return 3 * reward + 1


SB3_WRAPPERS = {
    "TransformReward": (
        partial(vector_wrappers.TransformReward, func=transform_reward),
        partial(gym.wrappers.TransformReward, func=transform_reward),
    ),
    "ClipReward": (partial(vector_wrappers.ClipReward, max_reward=0), partial(gym.wrappers.ClipReward, max_reward=0)),
    "TransformAction": (
        partial(vector_wrappers.TransformAction, func=lambda actions: actions | 64),
        partial(gym.wrappers.TransformAction, func=lambda action: action | 64, action_space=None),
    ),
    "MaskInObservation": (VectorMaskInObservation, MaskInObservation),
}


@pytest.mark.parametrize("config", CONFIGS)
def test_vec_env_steps_like_dummy_vec_env(config):
    pair = make_sb3_pair(config)
    pair.env_is_wrapped(gym.wrappers.TimeLimit)
    pair.reset()
    assert step_sb3_pair(pair) > NUM_ENVS


@pytest.mark.parametrize("name", SB3_WRAPPERS)
@pytest.mark.filterwarnings("ignore:An illegal action")
def test_vec_env_inside_vector_wrappers_steps_like_dummy_vec_env(name):
    pair = make_sb3_pair(wrappers=SB3_WRAPPERS[name], full_infos=None)
    assert pair.get_attr("observation_space") == [pair.reference.observation_space] * NUM_ENVS
    for wrapper_class in (gym.ActionWrapper, gym.RewardWrapper, gym.wrappers.ClipReward, MaskInObservation):
        pair.env_is_wrapped(wrapper_class)
    pair.reset()
    assert step_sb3_pair(pair) > NUM_ENVS


@pytest.mark.parametrize("wrap", [VecNormalize, partial(VecFrameStack, n_stack=2)])
def test_sb3_wrappers_give_equal_results(wrap):
    pair = make_sb3_pair("time_limit")
    pair = EnvPair(wrap(pair.native), wrap(pair.reference))
    pair.reset()
    assert step_sb3_pair(pair) > NUM_ENVS


def test_vec_env_default_infos_contain_sb3_keys():
    pair, rng, episode_count = make_sb3_pair("time_limit", full_infos=None), np.random.default_rng(0), 0
    pair.reset()
    for _ in range(30):
        actions = sample_legal_actions(get_action_masks(pair.native), rng)
        *expected, expected_infos = pair.reference.step(actions)
        keys = ("terminal_observation", "TimeLimit.truncated", "episode", "is_success")
        expected_infos = [{key: info[key] for key in keys if "episode" in info} for info in expected_infos]
        assert_equal(pair.native.step(actions), (*expected, expected_infos))
        assert_equal(pair.native.reset_infos, pair.reference.reset_infos)
        episode_count += expected[2].sum()
    assert episode_count > NUM_ENVS


def test_vec_env_reports_regret_of_every_step():
    pair, rng = make_sb3_pair(wrappers=(VectorExactInfo, ExactInfo), full_infos=None), np.random.default_rng(0)
    pair.reset()
    for _ in range(30):
        actions = sample_legal_actions(get_action_masks(pair.native), rng)
        actual, expected = ([info["regret"] for info in env.step(actions)[3]] for env in (pair.native, pair.reference))
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("render_mode", [None, "ansi", "human", "rgb_array"])
def test_vec_env_members_match_dummy_vec_env(render_mode, capsys):
    pair = make_sb3_pair(render_mode=render_mode)
    assert is_masking_supported(pair.native) and pair.native.metadata == pair.reference.metadata
    pair.set_options([{"state": START_STATE, "dice": [(1,) * 6]}, *[{}] * (NUM_ENVS - 1)])
    pair.reset()
    for indices in (None, 2, [4, 0], -1):
        for name in ("rules", "state", "render_mode", "np_random_seed", "action_space", "metadata"):
            pair.get_attr(name, indices)
        pair.env_method("action_masks", indices=indices)
        pair.env_method("get_wrapper_attr", "actions", indices=indices)
        pair.env_is_wrapped(Monitor, indices)
        pair.env_is_wrapped(gym.wrappers.ClipReward, indices)
    assert [pair.has_attr(name) for name in ("rules", "action_masks", "unknown")] == [True, True, False]
    pair.set_attr("label", "default")
    pair.set_attr("label", "changed", indices=1)
    assert pair.get_attr("label", [0, 1]) == ["default", "changed"]

    capsys.readouterr()
    with warnings.catch_warnings(record=True, action="always") as caught:
        pair.get_images()
        pair.render()
    assert len(caught) == {None: 4, "rgb_array": 0}.get(render_mode, 2)
    output = capsys.readouterr().out
    assert bool(output) == (render_mode == "human") and output == 2 * output[: len(output) // 2]

    pair.env_method("feed_dice", [(1,) * 6], indices=0)
    pair.step([0b111, *get_action_masks(pair.native).argmax(axis=1)[1:]])
    assert pair.get_attr("state", 0)[0].dice == (1,) * 6
    pair.reset()  # seeds and options apply once
    step_sb3_pair(pair, 3)
    pair.close()


def test_vec_env_set_attr_takes_effect_or_raises():
    wrapper = vector_wrappers.NormalizeReward(gym.make_vec("Farkle-v0", 2, autoreset_mode=SAME_STEP))
    env = FarkleVecEnv(wrapper)
    env.reset()
    env.set_attr("update_running_mean", False)
    assert not wrapper.update_running_mean and env.get_attr("update_running_mean") == [False, False]
    assert env.env_is_wrapped(vector_wrappers.NormalizeReward) == [True, True]
    env.set_attr("render_mode", "rgb_array")
    assert env.render().ndim == 3
    for name in ("rules", "opponents", "seat", "actions", "illegal_action", "state", "max_episode_steps"):
        with pytest.raises(FarkleError, match=f"{name} is read-only"):
            env.set_attr(name, 1)
    for name in ("gamma", "render_mode"):
        with pytest.raises(FarkleError, match="indices must be None"):
            env.set_attr(name, None, indices=0)


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.make("Farkle-v0"),
        lambda: gym.make_vec("Farkle-v0"),
        lambda: gym.make_vec("Farkle-v0", vectorization_mode="sync"),
        lambda: vector_wrappers.DictInfoToList(gym.make_vec("Farkle-v0", autoreset_mode=SAME_STEP)),
    ],
)
def test_vec_env_rejects_unsupported_environments(make_env):
    with pytest.raises(FarkleError, match="env must"):
        FarkleVecEnv(make_env())
