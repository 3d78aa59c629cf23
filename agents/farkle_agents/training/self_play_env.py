"""Two-player games in which the learner plays both seats, as a Stable-Baselines3 `VecEnv`."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from farkle_env import AllSeatsEnv
from farkle_env._numba import Array


class SelfPlayVecEnv(VecEnv):
    """Adapts `AllSeatsEnv` for `AfterstatePPO`. Observations are the current player's, and rewards are seat 0's.

    The games share all attributes and methods, so `indices` only selects the number of results.

    Args:
        env: A two-player environment.
    """

    render_mode = None

    def __init__(self, env: AllSeatsEnv) -> None:
        self.env, self.rules = env, env.rules
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Array:
        """Reset every game with the pending seeds and states, and return the observations."""
        options = {"state": [row.get("state") for row in self._options]} if any(self._options) else None
        self._time_step = self.env.reset(seed=self._seeds, options=options)
        self._reset_seeds()
        self._reset_options()
        return self._time_step.observation

    def step_async(self, actions: Array) -> None:
        """Step every game."""
        self._time_step = self.env.step(actions)

    def step_wait(self) -> VecEnvStepReturn:
        """Return the result of `step_async`, with empty infos. A truncated game ends as a tie."""
        step = self._time_step
        return step.observation, step.rewards[:, 0], step.terminated | step.truncated, [{}] * self.num_envs

    def action_masks(self) -> Array:
        """Return the legal actions of every game, as booleans."""
        return self._time_step.action_mask.view(np.bool_)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> Any:
        """Call a method of this class that returns one row for each game."""
        return getattr(self, method_name)(*args, **kwargs)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute of this class once for each selected game."""
        return [getattr(self, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute for all games."""
        setattr(self, attr_name, value)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return False for each selected game."""
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        """Do nothing, because the games hold no resources."""
