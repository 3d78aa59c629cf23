"""Wrappers for libraries that expect the action mask inside a dict observation."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space

from farkle_env._numba import Array
from farkle_env._utils import validate_choice


class _Layout(NamedTuple):
    observation_key: str
    mask_key: str
    mask_dtype: type
    info_mask_dtype: type = np.int8
    """TorchRL overwrites the observation's mask with the info's, so it needs one dtype for both."""

    def create_space(self, observation_space: gym.Space[Any], action_space: Any) -> gym.spaces.Dict:
        mask_space = gym.spaces.Box(0, 1, (int(action_space.n),), self.mask_dtype)
        return gym.spaces.Dict({self.observation_key: observation_space, self.mask_key: mask_space})

    def add_mask(self, observation: Array, mask: Array) -> dict[str, Array]:
        return {self.observation_key: observation, self.mask_key: mask.astype(self.mask_dtype)}

    def convert_result(self, observation: Array, *rest: Any) -> Any:
        """Convert the result of `reset` or `step`, whose last item is the info."""
        mask = rest[-1]["action_mask"]
        info = {**rest[-1], "action_mask": mask.astype(self.info_mask_dtype)}
        return self.add_mask(observation, mask), *rest[:-1], info


_LAYOUTS = {
    "pettingzoo": _Layout("observation", "action_mask", np.int8),
    "rllib": _Layout("observations", "action_mask", np.float32),
    "tianshou": _Layout("obs", "mask", np.bool_),
    "torchrl": _Layout("observation", "action_mask", np.bool_, np.bool_),
}


class MaskInObservation(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Converts each observation to a dict that also holds the action mask.

    | `library` | Observation key | Mask key | Mask dtype |
    |---|---|---|---|
    | `"pettingzoo"` | `observation` | `action_mask` | int8 |
    | `"rllib"` | `observations` | `action_mask` | float32 |
    | `"tianshou"` | `obs` | `mask` | bool |
    | `"torchrl"` | `observation` | `action_mask` | bool, also in the info |

    Args:
        env: A Farkle environment, with or without wrappers.
        library: The library whose keys and dtype to use.

    Raises:
        FarkleError: If `library` is unknown.
    """

    def __init__(self, env: gym.Env[Any, Any], library: str = "pettingzoo") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, library=library)
        gym.Wrapper.__init__(self, env)
        self._layout = _LAYOUTS[validate_choice("library", library, _LAYOUTS)]
        self.observation_space = self._layout.create_space(env.observation_space, env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and add the mask to the observation."""
        return self._layout.convert_result(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        """Step the environment, and add the mask to the observation."""
        return self._layout.convert_result(*self.env.step(action))


class VectorMaskInObservation(VectorWrapper):
    """`MaskInObservation` for a vector environment. It also converts `final_obs`.

    Args:
        env: A native, synchronous or asynchronous vector environment.
        library: As for `MaskInObservation`.
    """

    def __init__(self, env: gym.vector.VectorEnv[Any, Any, Any], library: str = "pettingzoo") -> None:
        super().__init__(env)
        self.autoreset_mode = env.metadata.get("autoreset_mode")  # TorchRL reads the attribute
        self._layout = _LAYOUTS[validate_choice("library", library, _LAYOUTS)]
        self.single_observation_space = self._layout.create_space(env.single_observation_space, env.single_action_space)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._last_masks: Array = np.zeros((), np.int8)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and add the mask to the observation."""
        observations, info = self.env.reset(seed=seed, options=options)
        has_mask = info["_action_mask"]
        if not has_mask.all():  # after a partial reset, Gymnasium's vector environments omit the other infos
            masks = np.where(has_mask[:, None], info["action_mask"], self._last_masks)
            info = {**info, "action_mask": masks, "_action_mask": np.ones_like(has_mask)}
        self._last_masks = info["action_mask"]
        return self._layout.convert_result(observations, info)

    def step(self, actions: Any) -> Any:
        """Step the environment, and add the mask to the observation."""
        observations, *rest, info = self.env.step(actions)
        self._last_masks = info["action_mask"]
        if "final_obs" in info:
            final_masks = info["final_info"]["action_mask"]
            for index in np.flatnonzero(info["_final_obs"]):
                info["final_obs"][index] = self._layout.add_mask(info["final_obs"][index], final_masks[index])
            info["final_info"]["action_mask"] = final_masks.astype(self._layout.info_mask_dtype, copy=False)
        return self._layout.convert_result(observations, *rest, info)
