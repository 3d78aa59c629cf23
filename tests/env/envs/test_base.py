"""Seeding, read-only arguments, specs and warnings, in every environment class."""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

import farkle_env
from farkle_env import AllSeatsEnv, FarkleError, load_rules
from farkle_env.wrappers import MaskInObservation

ENV_FACTORIES = {
    "single": partial(gym.make, "Farkle-v0", opponents=["random"]),
    "solo": partial(gym.make, "FarkleSolo-v0"),
    "vector": partial(gym.make_vec, "Farkle-v0", 3, opponents=["random"]),
    "all_seats": partial(AllSeatsEnv, 3),
    "aec": farkle_env.aec_env,
}
parametrize_envs = pytest.mark.parametrize("make_env", ENV_FACTORIES.values(), ids=ENV_FACTORIES)


def unwrap_env(env):
    return getattr(env, "unwrapped", env)


def get_states(env):
    return tuple(unwrap_env(env).engine.get_positions().states())


def collect_initial_states(env, seed=None):
    states = []
    for index in range(10):
        env.reset(seed=None if index else seed)
        states.append(get_states(env))
    return tuple(states)


def step_first_legal_action(env):
    actions = unwrap_env(env).engine.get_positions().action_masks().argmax(axis=1)
    env.step(actions if hasattr(env, "num_envs") else actions[0])


@parametrize_envs
@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copies_of_unseeded_environment_are_independent(make_env, copy_env):
    template_env = make_env()
    assert len({collect_initial_states(copy_env(template_env)) for _ in range(3)}) == 3
    template_env.reset()
    assert len({collect_initial_states(copy_env(template_env)) for _ in range(3)}) == 1


@parametrize_envs
def test_assigned_generator_determines_later_episodes(make_env):
    sequences = []
    for reset_seed, generator_seed in ((None, 0), (1, 0), (1, 1)):
        env, generator = make_env(), np.random.default_rng(generator_seed)
        if reset_seed:
            env.reset(seed=reset_seed)
        env.np_random = generator
        sequences.append(collect_initial_states(env))
        assert env.np_random is generator and getattr(env, "np_random_seed", -1) == -1
    assert sequences[0] == sequences[1] != sequences[2]
    with pytest.raises(FarkleError, match="np_random must be"):
        env.np_random = 0


@parametrize_envs
def test_assigned_generator_determines_rest_of_episode(make_env):
    final_states = []
    for generator_seed in (0, 0, 1):
        env = make_env()
        env.reset(seed=5)
        env.np_random = np.random.default_rng(generator_seed)
        for _ in range(8):
            step_first_legal_action(env)
        final_states.append(get_states(env))
    assert final_states[0] == final_states[1] != final_states[2]


@pytest.mark.parametrize("name", ["single", "solo", "vector", "all_seats"])
@pytest.mark.parametrize("is_read_before_reset", [False, True])
def test_np_random_seed_reproduces_unseeded_run(name, is_read_before_reset):
    env = ENV_FACTORIES[name]()
    early_seed = env.np_random_seed if is_read_before_reset else None
    states = collect_initial_states(env)
    assert early_seed in (None, env.np_random_seed)
    assert collect_initial_states(ENV_FACTORIES[name](), env.np_random_seed) == states


@pytest.mark.parametrize(("seed", "expected"), [(7, 7), ([7, 8, 9], 7), ([7, 9, 8], -1), ([7, None, 9], -1)])
def test_batch_np_random_seed_is_unknown_unless_seeds_are_consecutive(seed, expected):
    env = ENV_FACTORIES["vector"]()
    env.reset(seed=seed)
    assert (env.np_random_seed, env.fork().np_random_seed) == (expected, -1)


@parametrize_envs
def test_constructor_arguments_are_read_only(make_env):
    expected = {"rules": load_rules("kcd"), "actions": "compact", "illegal_action": "raise"}
    expected |= {"reward": "sparse", "observation_bounds": "tight", "start_states": "random"}
    env = unwrap_env(make_env(**expected))
    assert {name: getattr(env, name) for name in expected} == expected
    for name in (*expected, "players"):
        with pytest.raises(FarkleError, match=f"{name} is read-only"):
            setattr(env, name, None)


@pytest.mark.parametrize("make", [gym.make, partial(gym.make_vec, autoreset_mode=AutoresetMode.SAME_STEP)])
@pytest.mark.parametrize("rules_type", ["object", "path", "string_path", "numpy"])
def test_spec_round_trips_through_json(make, rules_type, tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("target: 2000")
    rules = {"object": load_rules(path), "path": path, "string_path": str(path), "numpy": {"target": np.int64(2_000)}}
    env = make("Farkle-v0", rules=rules[rules_type], seat=np.int64(1), max_episode_steps=5)
    path.write_text("target: 3000")
    restored = getattr(make, "func", make)(EnvSpec.from_json(env.spec.to_json()))
    assert (restored.unwrapped.rules.target, restored.unwrapped.seat) == (2_000, 1)
    assert restored.metadata == env.metadata and restored.spec.to_json() == env.spec.to_json()


@pytest.mark.parametrize("make_env", [*ENV_FACTORIES.values(), lambda: MaskInObservation(gym.make("Farkle-v0"))])
def test_illegal_action_warning_points_at_calling_frame(make_env):
    env = make_env()
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="An illegal action") as caught:
        env.step([0] * env.num_envs if hasattr(env, "num_envs") else 0)
    assert [warning.filename for warning in caught] == [__file__]
