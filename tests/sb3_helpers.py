"""Environments and models that the Stable-Baselines3 tests share."""

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from farkle_agents.players.shipped import MODEL_FILES, MODELS
from farkle_agents.training.vec_env import FarkleVecEnv

MODEL_PATH = MODELS / MODEL_FILES[2]
PPO_OPTIONS = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0, "device": "cpu"}


def make_env(rules="lite", actions="compact", players=2):
    return gym.make("Farkle-v0", rules=rules, actions=actions, opponents=["random"] * (players - 1))


def make_vector_env(rules="lite"):
    return FarkleVecEnv(gym.make_vec("Farkle-v0", 64, rules=rules, actions="compact", autoreset_mode="same_step"))


def halve_observations(env):
    return wrappers.TransformObservation(env, lambda observation: observation / 2, env.observation_space)


def train_zip(path, env):
    batch_size = 8 * getattr(env, "num_envs", 1)
    ppo = MaskablePPO("MlpPolicy", env, **PPO_OPTIONS | {"n_steps": 8, "batch_size": batch_size}).learn(8)
    ppo.save(path)
    return ppo


TRANSFORMED_ENVS = {
    "VecNormalize": lambda: VecNormalize(DummyVecEnv([make_env])),
    "VecFrameStack": lambda: VecFrameStack(DummyVecEnv([make_env]), 2),
    "NormalizeObservation": lambda: wrappers.NormalizeObservation(make_env()),
    "RescaleObservation": lambda: wrappers.RescaleObservation(make_env(), np.float32(-1), np.float32(1)),
    "TransformObservation": lambda: halve_observations(make_env()),
}
