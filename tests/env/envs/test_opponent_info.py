import gymnasium as gym
import numpy as np
import pytest

from farkle_agents.training.vec_env import FarkleVecEnv
from farkle_env import Pool, as_agent
from helpers import SHORT_RULES


def create_recording_agent(name, names):
    def choose_action(observation, mask):
        names.append(name)
        return np.flatnonzero(mask)[-1]

    return as_agent(choose_action, name=name)


@pytest.mark.parametrize("pool_count", [1, 2])
def test_info_names_members_that_play(pool_count):
    played_names, reported_names = [], set()
    pools = [Pool([create_recording_agent(name, played_names) for name in names]) for names in ("ab", "cd")]
    env = gym.make("Farkle-v1", rules=SHORT_RULES, opponents=["random", *pools[:pool_count]])
    for seed in range(12):
        played_names.clear()
        opponent, terminated = env.reset(seed=seed)[1]["opponent"], False
        while not terminated:
            *_, terminated, _, info = env.step(0)
            assert info["opponent"] == opponent
        assert isinstance(opponent, str if pool_count == 1 else tuple) and set(played_names) <= set(opponent)
        reported_names |= set(played_names)
    assert reported_names == set("abcd"[: 2 * pool_count])


def test_info_has_no_opponent_without_pool():
    assert "opponent" not in gym.make("Farkle-v1").reset()[1] | gym.make_vec("Farkle-v1").reset()[1]


def test_final_info_names_removed_member():
    pool = Pool(["heuristic"])
    env = FarkleVecEnv(gym.make_vec("Farkle-v1", 1, rules=SHORT_RULES, opponents=pool, autoreset_mode="same_step"))
    env.reset()
    pool.replace(["max-score"])
    names = [info["opponent"] for _ in range(200) if "episode" in (info := env.step(np.array([0]))[3][0])]
    assert names[0] == "heuristic" and set(names[1:]) == {"max-score"}
