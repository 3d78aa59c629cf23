import warnings

import gymnasium as gym
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from farkle_agents.training.vec_env import FarkleVecEnv
from helpers import SHORT_RULES


@pytest.mark.parametrize("env_id", ["Farkle-v0", "Farkle-v1", "FarkleSolo-v0"])
@pytest.mark.parametrize("actions", ["keeps", "compact"])
def test_sb3_env_checker_emits_no_warnings(env_id, actions):
    env = gym.make(env_id, actions=actions)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        check_env(env, skip_render_check=False)
    assert not [warning for warning in caught_warnings if "An illegal action" not in str(warning.message)]


def test_maskable_ppo_trains_on_wrapped_rewards_and_logs_raw_returns():
    env = gym.make_vec("Farkle-v0", 4, rules=SHORT_RULES, illegal_action="raise", autoreset_mode="same_step")
    env = FarkleVecEnv(gym.wrappers.vector.TransformReward(env, lambda rewards: rewards + 10))
    ppo = MaskablePPO("MlpPolicy", env, n_steps=32, n_epochs=1, seed=0).learn(128)
    assert ppo.rollout_buffer.rewards.min() >= 9
    assert ppo.ep_info_buffer and {episode["r"] for episode in ppo.ep_info_buffer} <= {-1, 0, 1}


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_subproc_vec_env_matches_dummy_vec_env(method):
    env = make_vec_env("farkle_env:Farkle-v0", 2, 7, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": method})
    reference = make_vec_env("Farkle-v0", 2, 7)
    assert (env.reset() == reference.reset()).all()
    actions = get_action_masks(env).argmax(axis=1)
    assert (env.step(actions)[0] == reference.step(actions)[0]).all()
    env.close()
