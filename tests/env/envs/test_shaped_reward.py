import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st

import farkle_env
from farkle_env import AllSeatsEnv, FarkleError, Positions, State, load_rules
from farkle_env.core.potential import compute_potentials
from helpers import SHORT_RULES, any_rules, sample_legal_actions

REWARDS = ("sparse", "shaped")


def play_episode(env, seed=0, options=None, choose_action=sample_legal_actions):
    """Return the rewards, and whether the episode was truncated."""
    rng, rewards, info = np.random.default_rng(0), [], env.reset(seed=seed, options=options)[1]
    while True:
        _, reward, terminated, truncated, info = env.step(choose_action(info["action_mask"], rng))
        rewards.append(reward)
        if terminated or truncated:
            return rewards, truncated


@given(any_rules, st.integers(2, 8), st.sampled_from(["opening", "random"]), st.integers(0, 2**32))
def test_single_shaped_return_equals_sparse_return(rules, players, start_states, seed):
    options = {"rules": rules, "opponents": ["heuristic"] * (players - 1), "start_states": start_states}
    sparse, shaped = (play_episode(gym.make("Farkle-v1", reward=name, **options), seed)[0] for name in REWARDS)
    assert len(shaped) == len(sparse) and sum(shaped) == pytest.approx(sum(sparse), abs=1e-12)


def test_shaped_reward_is_potential_difference():
    env, rng = gym.make("Farkle-v1", opponents=["heuristic", "random"]).unwrapped, np.random.default_rng(0)
    _, info = env.reset(seed=0, options={"state": State((1, 5), (3_000, 500, 4_000), player=2, turn_points=400)})
    previous = 0.0
    for _ in range(20):
        assert env.get_potentials().tolist() == [previous]
        _, reward, _, _, info = env.step(sample_legal_actions(info["action_mask"], rng))
        potential = compute_potentials(Positions.of([env.state]))[0, 2]
        assert reward == potential - previous
        previous = potential
    assert previous != 0


def test_round_limit_truncation_has_zero_return():
    rewards, truncated = play_episode(
        gym.make("Farkle-v1", opponents=["threshold:100000"]),
        options={"state": State(scores=(5_000, 0), round=995)},
        choose_action=lambda mask, _: np.flatnonzero(mask)[-1],
    )
    assert truncated and sum(rewards) == 0 and rewards[-1] < 0


def test_extreme_state_has_exact_return():
    state = State((1,), (0, 0), turn_points=100_000_000, rules=load_rules({"target": 50}))
    env = gym.make("Farkle-v1", rules=state.rules)
    env.reset(options={"state": state, "dice": [(1, 2, 3, 4, 6, 6), (2, 2, 3, 3, 4, 6)]})
    first, last = env.step(1), env.step(0)
    assert last[2] and first[1] > 1 and first[1] + last[1] == 1


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("opponents", [["max-score"], ["random", lambda _, mask: mask.argmax()]])
def test_vector_shaped_returns_equal_sparse_returns(mode, opponents):
    options = {"rules": SHORT_RULES, "opponents": opponents, "autoreset_mode": mode, "start_states": "random"}
    envs, rng = [gym.make_vec("Farkle-v1", 32, reward=name, **options) for name in REWARDS], np.random.default_rng(0)
    for env in envs:
        env.reset(seed=0)
    differences, episode_count, nonzero_count = np.zeros(32), 0, 0
    for _ in range(40):
        actions = rng.integers(7, size=32)
        (_, sparse, is_done, *_), (_, shaped, *_) = (env.step(actions) for env in envs)
        differences += shaped - sparse
        assert not differences[is_done].any() and (differences == envs[1].get_potentials()).all()
        episode_count, nonzero_count = episode_count + is_done.sum(), nonzero_count + np.count_nonzero(differences)
        for env in envs if mode is AutoresetMode.DISABLED and is_done.any() else ():
            env.reset(options={"reset_mask": is_done})
    assert episode_count > 64 and nonzero_count > 500


@pytest.mark.parametrize("players", [2, 3, 8])
def test_all_seats_shaped_returns_equal_sparse_returns(players):
    envs = [AllSeatsEnv(32, players, SHORT_RULES, reward=name, start_states="random") for name in REWARDS]
    rng, episode_count = np.random.default_rng(0), 0
    for dice in (None, [[(1, 1, 1, 2, 3, 4)], None] * 16):  # the second reset interrupts running episodes
        sparse, shaped = (env.reset(seed=0, options={"dice": dice}) for env in envs)
        differences = np.zeros((32, players))
        for _ in range(60):
            actions = sample_legal_actions(sparse.action_mask, rng)
            sparse, shaped = (env.step(actions) for env in envs)
            differences += shaped.rewards - sparse.rewards
            potentials = compute_potentials(envs[1].engine.get_positions())
            assert differences == pytest.approx(potentials * ~sparse.terminated[:, None], abs=1e-5)
            episode_count += sparse.terminated.sum()
    assert episode_count > 64


@pytest.mark.parametrize(("players", "max_cycles"), [(2, None), (5, None), (3, 1)])
def test_aec_shaped_returns_equal_sparse_returns(players, max_cycles):
    rewards = {name: {} for name in REWARDS}
    for name in REWARDS:
        env = farkle_env.aec_env(players, rules=SHORT_RULES, reward=name, max_cycles=max_cycles)
        rng = np.random.default_rng(0)
        env.reset(seed=1)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            rewards[name].setdefault(agent, []).append(reward)
            env.step(None if terminated or truncated else sample_legal_actions(observation["action_mask"], rng))
    for agent, sparse in rewards["sparse"].items():
        assert sum(rewards["shaped"][agent]) == pytest.approx(sum(sparse), abs=1e-12)
    assert rewards["shaped"] != rewards["sparse"]


@pytest.mark.parametrize("make_env", [gym.make, gym.make_vec])
def test_solo_rejects_shaped_reward(make_env):
    with pytest.raises(FarkleError, match="needs opponents"):
        make_env("FarkleSolo-v0", reward="shaped")
