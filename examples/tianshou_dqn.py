"""Tianshou's DQN, a value-based method, with action masks."""

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

import farkle_agents
from evaluation import check_beats_random
from farkle_env.wrappers import MaskInObservation

NUM_ENVS = 32


def make_env() -> gym.Env:
    """Create an environment whose observations use Tianshou's keys."""
    return MaskInObservation(gym.make("farkle_env:Farkle-v1"), "tianshou")


def main() -> None:
    torch.manual_seed(0)
    np.random.seed(0)
    torch.set_num_threads(1)
    env, envs = make_env(), DummyVectorEnv([make_env] * NUM_ENVS)
    envs.seed(0)
    net = Net(state_shape=env.observation_space["obs"].shape, action_shape=env.action_space.n, hidden_sizes=[64, 64])
    policy = DiscreteQLearningPolicy(model=net, action_space=env.action_space, eps_training=0.2)
    dqn = DQN(
        policy=policy, optim=AdamOptimizerFactory(lr=1e-3), gamma=0.98, n_step_return_horizon=3, target_update_freq=100
    )
    collector = Collector(dqn, envs, VectorReplayBuffer(150_000, NUM_ENVS), exploration_noise=True)
    dqn.run_training(
        OffPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=150_000,
            collection_step_num_env_steps=320,
            update_step_num_gradient_steps_per_sample=1 / 32,
            batch_size=512,
            show_progress=False,
            verbose=False,
        )
    )

    def select_actions(observations, masks):
        return policy(Batch(obs=Batch(obs=observations, mask=masks.astype(bool)), info={})).act

    check_beats_random(farkle_agents.as_agent(select_actions, "compact", batch=True))


if __name__ == "__main__":
    main()
