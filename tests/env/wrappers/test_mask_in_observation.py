import gymnasium as gym
import numpy as np
import pytest

from farkle_env.wrappers import MaskInObservation, VectorMaskInObservation


@pytest.mark.parametrize(
    ("library", "keys", "dtype"),
    [
        ("rllib", ("observations", "action_mask"), np.float32),
        ("tianshou", ("obs", "mask"), bool),
        ("torchrl", ("observation", "action_mask"), bool),
    ],
)
def test_observation_contains_mask(library, keys, dtype):
    env = MaskInObservation(gym.make("Farkle-v0"), library)
    env.reset(seed=0)
    observation, *_, info = env.step(env.unwrapped.action_masks().argmax())
    assert observation in env.observation_space and tuple(observation) == keys
    assert observation[keys[1]].dtype == dtype and (observation[keys[1]] == info["action_mask"]).all()

    batch = VectorMaskInObservation(gym.make_vec("FarkleSolo-v0", 4, autoreset_mode="same_step"), library)
    observations, info = batch.reset(seed=0)
    while "final_obs" not in info:
        observations, *_, info = batch.step(observations[keys[1]].argmax(axis=1))
    assert observations in batch.observation_space
    assert info["final_obs"][info["_final_obs"].argmax()] in batch.single_observation_space
