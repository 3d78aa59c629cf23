"""A native vector environment as a Stable-Baselines3 `VecEnv`."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from farkle_env import FarkleError
from farkle_env._numba import Array
from farkle_env.envs import SHARED_ATTRIBUTES, BaseVectorEnv, SubEnv, insert_innermost, iterate_wrappers

type Infos = list[dict[str, Any]]

_AUTORESET_KEYS = ("final_obs", "final_info")


class _ReturnRecorder(VectorWrapper):
    """Accumulates returns before any reward wrapper modifies them, as SB3's `Monitor` does."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.returns, self.lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, np.int64)

    def step(self, actions: Any) -> Any:
        transition = self.env.step(actions)
        self.returns += transition[1]
        self.lengths += 1
        return transition


def _split_info(info: dict[str, Any], indices: Array) -> Infos:
    """Convert the rows `indices` of a batched info to one dict each."""
    rows: Infos = [{} for _ in indices]
    for key, values in info.items():
        if key.startswith("_") or key in _AUTORESET_KEYS:
            continue
        if isinstance(values, dict):
            column = _split_info(values, indices)
        else:
            column = values.take(indices, 0) if values.ndim > 1 else values[indices].tolist()
        key_mask = info[f"_{key}"][indices].tolist() if f"_{key}" in info else [True] * len(rows)
        for row, value, is_present in zip(rows, column, key_mask, strict=True):
            if is_present:
                row[key] = value
    return rows


class FarkleVecEnv(VecEnv):
    """Adapts a native vector environment to SB3, with the behavior of a `DummyVecEnv` of `Monitor` environments.

    The info of an episode's last step has `terminal_observation`, `TimeLimit.truncated`, `episode` and, against
    opponents, `is_success`. The last two describe the game's own rewards, before any reward wrapper. With a `Pool`
    it also has `opponent`.

    Args:
        env: The result of `gym.make_vec(id, num_envs, autoreset_mode="same_step")`, inside any vector wrappers
            that keep NumPy arrays and dict infos.
        full_infos: Whether the infos of `step` also hold the environment's keys, such as `scores`. Building them
            costs more than the step, and SB3 does not read them. The default is True only for a wrapped `env`,
            since wrappers report through infos.

    Raises:
        FarkleError: If `env` is not such an environment.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], full_infos: bool | None = None) -> None:
        native_env = getattr(env, "unwrapped", None)
        if not isinstance(native_env, BaseVectorEnv) or native_env.autoreset_mode is not AutoresetMode.SAME_STEP:
            raise FarkleError(f"env must come from gym.make_vec(<Farkle id>, autoreset_mode='same_step'), got {env}.")
        self._wrappers = list(iterate_wrappers(env))
        if any(isinstance(wrapper, DictInfoToList) for wrapper in self._wrappers):
            raise FarkleError("env must return dict infos. Remove DictInfoToList: FarkleVecEnv converts them.")
        self.env, self._native_env = env, native_env
        self._recorded_env, self._recorder = insert_innermost(env, _ReturnRecorder)
        self._full_infos = bool(self._wrappers) if full_infos is None else full_infos
        self._has_opponents, self._start_time = native_env.players > 1, time.time()
        self._masks: Array | None = None
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = dict(SubEnv.metadata)

    def reset(self) -> Any:
        """Reset every game with the pending seeds and options, and return the observations."""
        options = {key: [row.get(key) for row in self._options] for key in ("state", "dice") if any(self._options)}
        observations, info = self._recorded_env.reset(seed=self._seeds, options=options)
        self._reset_seeds()
        self._reset_options()
        self._masks = info["action_mask"]
        self._recorder.returns[:], self._recorder.lengths[:] = 0, 0
        self.reset_infos = _split_info(info, np.arange(self.num_envs))
        self._reset_keys = [key for key in self.reset_infos[0] if isinstance(info[key], np.ndarray)]
        return observations

    def step_async(self, actions: Array) -> None:
        """Store the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step every game, and return the observations, float32 rewards, done flags and infos."""
        observations, rewards, terminated, truncated, info = self._recorded_env.step(self._actions)
        self._masks = info["action_mask"]
        dones = terminated | truncated
        indices = dones.nonzero()[0]
        infos = self._build_full_infos(info, indices) if self._full_infos else [{} for _ in range(self.num_envs)]
        if indices.size:
            self._finish_episodes(infos, info, indices, terminated)
        return observations, rewards.astype(np.float32), dones, infos

    def _build_full_infos(self, info: dict[str, Any], done_indices: Array) -> Infos:
        infos = _split_info(info, np.arange(self.num_envs))
        final_infos = _split_info(info.get("final_info", {}), done_indices)
        for index, final_info in zip(done_indices.tolist(), final_infos, strict=True):
            infos[index] |= final_info  # vector wrappers also report on a finished episode outside `final_info`
        for sub_env_info in infos:
            sub_env_info["TimeLimit.truncated"] = False
        return infos

    def _finish_episodes(self, infos: Infos, info: dict[str, Any], indices: Array, terminated: Array) -> None:
        returns, lengths, final_observations = self._recorder.returns, self._recorder.lengths, info["final_obs"]
        elapsed_seconds = time.time() - self._start_time
        reset_batch = {key: info[key].take(indices, 0) for key in self._reset_keys}
        columns = (indices.tolist(), returns[indices].tolist(), lengths[indices].tolist(), terminated[indices].tolist())
        for row, (index, episode_return, length, is_terminal) in enumerate(zip(*columns, strict=True)):
            final_info = infos[index]
            final_info["terminal_observation"] = final_observations[index]
            final_info["TimeLimit.truncated"] = not is_terminal
            final_info["episode"] = {"r": round(episode_return, 6), "l": length, "t": elapsed_seconds}  # as in Monitor
            if self._has_opponents:
                final_info["is_success"] = is_terminal and episode_return == 1
            if "opponent" in reset_batch:
                final_info["opponent"] = info["final_info"]["opponent"][index]
            self._pending_reset_infos[index] = reset_batch, row
        returns[indices], lengths[indices] = 0, 0

    @property
    def reset_infos(self) -> Infos:
        """The info of each game's latest reset. Those of autoresets are converted on access, to keep `step` fast."""
        while self._pending_reset_infos:
            index, (reset_batch, row) = self._pending_reset_infos.popitem()
            self._reset_infos[index] = _split_info(reset_batch, np.array([row]))[0]
        return self._reset_infos

    @reset_infos.setter
    def reset_infos(self, infos: Infos) -> None:
        self._reset_infos = infos
        self._pending_reset_infos: dict[int, tuple[dict[str, Array], int]] = {}

    def _get_sub_envs(self, indices: VecEnvIndices) -> list[SubEnv]:
        return [self._native_env.sub_envs[index] for index in self._get_indices(indices)]

    def _find_wrapper(self, name: str) -> VectorWrapper | None:
        """Return the outermost wrapper that adds the member `name` to the `VectorWrapper` interface."""
        if name == "env" or name in SHARED_ATTRIBUTES or hasattr(VectorWrapper, name):
            return None
        return next((wrapper for wrapper in self._wrappers if hasattr(wrapper, name)), None)

    def _selects_all_games(self, indices: Sequence[int]) -> bool:
        return {index % self.num_envs for index in indices} == set(range(self.num_envs))

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> Any:
        """Call a method of each selected `SubEnv`, or call a vector wrapper's method once for all of them.

        Returns:
            One result for each index. For `action_masks` they are the rows of one boolean array.
        """
        wrapper: Any = self._find_wrapper(method_name) if self._wrappers else None
        if method_name == "action_masks" and self._masks is not None:
            masks = np.array(self._masks if wrapper is None else wrapper.action_masks(), np.bool_)
            return masks if indices is None else masks[list(self._get_indices(indices))]
        indices = list(self._get_indices(indices))
        if wrapper is None:
            return [getattr(sub_env, method_name)(*args, **kwargs) for sub_env in self._get_sub_envs(indices)]
        if not self._selects_all_games(indices):
            raise FarkleError(f"{method_name} belongs to a vector wrapper: indices must be None, got {indices}.")
        return [getattr(wrapper, method_name)(*args, **kwargs)] * len(indices)

    def has_attr(self, attr_name: str) -> bool:
        """Return whether a `SubEnv` or a vector wrapper has the attribute."""
        owners = SubEnv, self._native_env.sub_envs[0]  # the class first: a property may raise before `reset`
        return bool(self._find_wrapper(attr_name)) or any(hasattr(owner, attr_name) for owner in owners)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return the attribute of each selected `SubEnv`, or of the vector wrapper that has it."""
        sub_envs = self._get_sub_envs(indices)
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name)] * len(sub_envs)
        wrapper = self._find_wrapper(attr_name)
        return [getattr(wrapper or sub_env, attr_name) for sub_env in sub_envs]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of each selected `SubEnv`, or of the vector wrapper that has it.

        Raises:
            FarkleError: If the attribute is read-only, or all games share it and `indices` selects only some.
        """
        indices, wrapper = list(self._get_indices(indices)), self._find_wrapper(attr_name)
        if wrapper is None and attr_name != "render_mode":
            for sub_env in self._get_sub_envs(indices):
                setattr(sub_env, attr_name, value)
        elif not self._selects_all_games(indices):
            raise FarkleError(f"all games share {attr_name}: indices must be None, got {indices}.")
        elif wrapper is None:
            self._native_env.set_attr(attr_name, value)
            self.render_mode = self._native_env.render_mode
        else:
            setattr(wrapper, attr_name, value)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return whether a vector wrapper is a `wrapper_class` or its vector counterpart.

        `Monitor` always counts, and `TimeLimit` counts if `max_episode_steps` is set.
        """
        names = {base.__name__.removeprefix("Vector") for wrapper in self._wrappers for base in type(wrapper).__mro__}
        names |= {"Monitor", "TimeLimit"} if self._native_env.max_episode_steps else {"Monitor"}
        return [wrapper_class.__name__.removeprefix("Vector") in names for _ in self._get_indices(indices)]

    def get_images(self) -> list[Any]:
        """Return the RGB frame of each game."""
        if self.render_mode != "rgb_array":
            warnings.warn(f"get_images needs render_mode='rgb_array', got {self.render_mode!r}.", stacklevel=2)
            return [None] * self.num_envs
        return list(self.env.render() or ())

    def close(self) -> None:
        """Close the vector environment."""
        self.env.close()
