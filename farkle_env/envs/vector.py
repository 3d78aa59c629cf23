"""The native Gymnasium vector environments."""

import functools
import operator
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from farkle_env._numba import Array
from farkle_env._utils import MAX_THREADS, FarkleError, map_unordered, validate_choice, validate_integer
from farkle_env.core.game import EPISODE_DONE, EPISODE_RESET, EXTERNAL_AGENT
from farkle_env.core.rules import RulesLike
from farkle_env.core.state import State
from farkle_env.engine import Engine
from farkle_env.envs import kernels
from farkle_env.envs.base import ConstructorArgument, Seeds, SingleAgentEnv
from farkle_env.envs.buffers import BufferPool
from farkle_env.envs.reset_options import start_games
from farkle_env.envs.sub_env import SubEnv
from farkle_env.envs.validation import DEFAULT_OPPONENTS, RENDER_METADATA, build_agent_specs, validate_render_mode

_GAMES_PER_CHUNK = 4_096
_INFO_KEYS = ("action_mask", "scores", "seat", "illegal_action")
_get_info_arrays = operator.itemgetter(*_INFO_KEYS)


def _parse_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    name = re.sub("[-_]?step", "_step", str(getattr(mode, "value", mode)).lower())
    return AutoresetMode[validate_choice("autoreset_mode", name, [mode.name.lower() for mode in AutoresetMode]).upper()]


class BaseVectorEnv(SingleAgentEnv, VectorEnv[Array, Array, Array]):
    """One seat in each game of a batch. Game i behaves exactly as a single environment with its seed.

    The spaces, rewards and episode ends are those of the single environment, with a leading axis of size `num_envs`.
    The info is a dict of arrays, each with its `_key` mask.

    Args:
        engine: The games.
        actions: The action encoding, `"keeps"` or `"compact"`.
        autoreset_mode: An `AutoresetMode`, or `"next_step"`, `"same_step"` or `"disabled"`.
        threads: The number of threads that step a large batch. It does not affect results.
        max_episode_steps: The step count at which an episode is truncated. None or -1 means no limit.
        disable_env_checker: Accepted as `gymnasium.make` accepts it. A vector environment has no checker.
        **options: The other keyword arguments of `FarkleEnv`.
    """

    def __init__(
        self,
        engine: Engine,
        actions: str = "keeps",
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        max_episode_steps: int | None = None,
        disable_env_checker: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(engine, actions=actions, **options)
        self.num_envs = num_envs = len(engine.games)
        self._autoreset_mode = _parse_autoreset_mode(autoreset_mode)
        self.metadata = RENDER_METADATA | {"autoreset_mode": self._autoreset_mode}
        self.single_observation_space, self.single_action_space = self._create_spaces()
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._all_ready, self._max_episode_steps = False, None
        if max_episode_steps not in (None, -1):
            self._max_episode_steps = validate_integer("max_episode_steps", max_episode_steps, 1)
        self._elapsed_steps = np.zeros(num_envs, np.int64)
        self._threads = validate_integer("threads", threads, 1, MAX_THREADS)
        chunk_count = 1 if threads == 1 else max(self._threads, num_envs // _GAMES_PER_CHUNK)
        # Unsigned indices save the kernel a check for negative ones.
        self._chunks = np.array_split(engine.all_indices.astype(np.uint32), chunk_count)
        self._buffers = BufferPool(
            [
                *self._get_output_layouts(num_envs),
                ((num_envs,), np.int64),
                ((num_envs,), np.float64),
                ((len(kernels.FLAG_ROWS), num_envs), np.bool_),
                ((len(_INFO_KEYS), num_envs), np.bool_),
            ]
        )

    @ConstructorArgument
    def autoreset_mode(self) -> AutoresetMode:
        """When a finished episode is reset."""
        return self._autoreset_mode

    @ConstructorArgument
    def threads(self) -> int:
        """The number of threads that step the batch."""
        return self._threads

    @ConstructorArgument
    def max_episode_steps(self) -> int | None:
        """The step count at which an episode is truncated, or None."""
        return self._max_episode_steps

    @functools.cached_property
    def sub_envs(self) -> list[SubEnv]:
        """A view of each game."""
        return [SubEnv(self, index) for index in range(self.num_envs)]

    @functools.cached_property
    def observation_space(self) -> Space[Array]:  # type: ignore[override]
        """The batched observation space. It is created lazily, since its bounds take more memory than the games."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start new episodes, and advance each to the agent's first decision.

        Args:
            seed: An integer, which seeds game i with `seed + i`, or a list with a seed or None for each game.
            options: `reset_mask` (bool, of shape (num_envs,)) selects the games to reset. `state` and `dice` take
                the value of `FarkleEnv.reset` for all games, or a list with a value or None for each game.

        Returns:
            The observations and the info of all games.

        Raises:
            FarkleError: If `seed` or an option is invalid.
        """
        engine, options = self.engine, options or {}
        indices = self._get_reset_indices(options.get("reset_mask"))
        self._all_ready = False
        self._seed_games(indices, seed)
        start_games(engine, indices, options)
        self._has_reset, self._elapsed_steps[indices] = True, 0
        observations, masks, scores, seats, _, flags, key_masks = self._buffers.allocate()
        flags.fill(False)
        info = _build_info(masks, scores, seats, flags, key_masks)
        self._write_outputs(engine.all_indices, observations, info)
        if engine.lineup.pool_indices:
            self._add_opponent_names(info)
        if self.render_mode == "human":
            self.render()
        return observations, info

    def _get_reset_indices(self, reset_mask: Any) -> Array:
        if reset_mask is None:
            return self.engine.all_indices
        mask = np.asarray(reset_mask)
        if mask.shape != (self.num_envs,) or mask.dtype != np.bool_:
            raise FarkleError(f"reset_mask must be {self.num_envs} booleans, got {mask.dtype} of shape {mask.shape}.")
        if not mask.all():
            self._check_has_reset()
        return np.flatnonzero(mask)

    def _write_outputs(self, indices: Array, observations: Array, info: dict[str, Any]) -> None:
        masks, scores, seats, _ = _get_info_arrays(info)
        kernels.write_vector_outputs(
            self.engine.tables, self.engine.games, self.option_bits, observations, masks, scores, seats, indices
        )

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Play one action in each game, and advance each to the agent's next decision or its end.

        Args:
            actions: Integers, of shape (num_envs,). With next-step autoreset, a finished game ignores its action.

        Returns:
            The observations, the float64 rewards, terminated, truncated and the info. Later steps never overwrite them.

        Raises:
            FarkleError: If an action is rejected. No game changes then.
            ResetNeeded: If a game has no running episode, and `autoreset_mode` does not start one.
        """
        self._check_has_reset()
        engine, lineup = self.engine, self.engine.lineup
        autoresets = self._autoreset_mode is AutoresetMode.NEXT_STEP
        actions = self.action_validator.validate_batch(actions, engine, autoresets, self._all_ready)
        self._all_ready = False  # until the step completes, since an opponent may raise
        if lineup.pool_indices:
            lineup.apply_pool_changes(engine.games)
        observations, masks, scores, seats, rewards, flags, key_masks = self._buffers.allocate()

        def step_chunk(indices: Array, actions: Array = actions) -> Any:
            return kernels.step_vector.call(
                engine.tables, lineup.policies, lineup.rows, engine.games, actions, engine.seat, engine.start_mode,
                engine.start_games, self.option_bits, observations, masks, scores, seats, rewards, flags, indices,
            )  # fmt: skip

        if len(self._chunks) == 1:
            waiting_count, illegal_count = step_chunk(self._chunks[0])
        else:
            waiting_count, illegal_count = np.sum(map_unordered(step_chunk, self._chunks, self._threads), axis=0)
        if waiting_count:
            indices = (engine.games["waiting_for"] != EXTERNAL_AGENT).nonzero()[0]
            engine.advance(indices)
            step_chunk(indices.astype(np.uint32), actions[:0])
        if illegal_count:
            self.action_validator.warn_once()
        terminated, truncated = flags[kernels.TERMINATED_ROW], flags[kernels.TRUNCATED_ROW]
        if self._max_episode_steps:
            self._apply_time_limit(terminated, truncated)
        if engine.scripted_rolls:  # an autoreset discards unused scripted rolls, as `reset` does
            engine.clear_scripted_rolls(np.flatnonzero(terminated | truncated))
        info = _build_info(masks, scores, seats, flags, key_masks)
        if lineup.pool_indices:
            self._add_opponent_names(info)
        if self._autoreset_mode is AutoresetMode.SAME_STEP:
            self._autoreset_games(terminated | truncated, observations, info)
        self._all_ready = self._autoreset_mode is not AutoresetMode.DISABLED
        if self.render_mode == "human":
            self.render()
        return observations, rewards, terminated, truncated, info

    def _add_opponent_names(self, info: dict[str, Any]) -> None:
        info["opponent"], info["_opponent"] = self.engine.get_pool_member_names(), info["_seat"].copy()

    def _apply_time_limit(self, terminated: Array, truncated: Array) -> None:
        statuses = self.engine.games["episode_status"]
        self._elapsed_steps += statuses != EPISODE_RESET  # a next-step autoreset is not a step of the new episode
        truncated |= self._elapsed_steps == self._max_episode_steps
        is_done = terminated | truncated
        self._elapsed_steps[is_done], statuses[is_done] = 0, EPISODE_DONE

    def _autoreset_games(self, is_done: Array, observations: Array, info: dict[str, Any]) -> None:
        indices = is_done.nonzero()[0]
        if not indices.size:
            return
        final_observations = np.empty(self.num_envs, object)
        final_observations[indices] = np.fromiter(observations.take(indices, 0), object, len(indices))
        final_info = {}
        for key in _INFO_KEYS:
            final_info[key], final_info[f"_{key}"] = np.zeros(info[key].shape, info[key].dtype), is_done.copy()
        kernels.move_final_infos(indices, *_get_info_arrays(info) + _get_info_arrays(final_info))
        info.update(final_obs=final_observations, _final_obs=is_done, final_info=final_info, _final_info=is_done.copy())
        self.engine.reset(indices)
        self.engine.advance(indices)
        self._write_outputs(indices, observations, info)
        if "opponent" in info:
            final_info["opponent"], final_info["_opponent"] = np.empty(self.num_envs, object), is_done.copy()
            final_info["opponent"][indices] = info["opponent"][indices]
            info["opponent"][indices] = self.engine.get_pool_member_names(indices)

    @property
    def states(self) -> list[State]:
        """The current state of each game."""
        self._check_has_reset()
        return self.engine.get_positions().states()

    def action_masks(self) -> Array:
        """Return the legal actions of each game: bool, of shape (num_envs, action count)."""
        return self._compute_action_masks()

    def fork(self, seed: int | None = None) -> Self:
        """Copy the environment for search. Unlike a deep copy, a fork does not reveal the future rolls.

        Args:
            seed: The rolls of game i derive from `seed + i`. The default is drawn from `np_random`.

        Returns:
            An independent environment in the same states.
        """
        first_seed = int(self.np_random.integers(2**62)) if seed is None else validate_integer("seed", seed, 0)
        clone = self._create_fork(range(first_seed, first_seed + self.num_envs))
        clone._set_derived_generator(np.random.default_rng(first_seed))
        clone._elapsed_steps = self._elapsed_steps.copy()
        vars(clone).pop("sub_envs", None)
        return clone

    def render(self) -> tuple[Any, ...]:
        """Return the frame of each game."""
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each sub-environment, or read an attribute, as `SyncVectorEnv.call` does.

        Raises:
            AttributeError: If `SubEnv` has no such member.
        """
        members = (getattr(sub_env, name) for sub_env in self.sub_envs)
        return tuple(member(*args, **kwargs) if callable(member) else member for member in members)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return the attribute `name` of each sub-environment."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each sub-environment, as `SyncVectorEnv.set_attr` does.

        Args:
            name: A new attribute, `np_random`, or `render_mode`, which must be equal for all games.
            values: A list or tuple of length `num_envs`, or any other value for all games.

        Raises:
            FarkleError: If the attribute is read-only, or `values` has the wrong length.
        """
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise FarkleError(f"values must have length num_envs={self.num_envs}, got length {len(values)}.")
        if name == "render_mode" and len(set(values)) == 1:
            self.render_mode = validate_render_mode(values[0])
            return
        for sub_env, value in zip(self.sub_envs, values, strict=True):
            setattr(sub_env, name, value)


def _build_info(masks: Array, scores: Array, seats: Array, flags: Array, key_masks: Array) -> dict[str, Any]:
    key_masks.fill(True)
    return {
        "action_mask": masks,
        "_action_mask": key_masks[0],
        "scores": scores,
        "_scores": key_masks[1],
        "seat": seats,
        "_seat": key_masks[2],
        "illegal_action": flags[kernels.ILLEGAL_ROW],
        "_illegal_action": key_masks[3],
    }


class FarkleVectorEnv(BaseVectorEnv):
    """A batch of `FarkleEnv` games, which `gymnasium.make_vec` creates.

    Args:
        num_envs: The number of games.
        rules: As for `FarkleEnv`.
        opponents: As for `FarkleEnv`.
        seat: As for `FarkleEnv`.
        **options: The keyword arguments of `FarkleEnv` and of `BaseVectorEnv`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        rules: RulesLike = "lite",
        opponents: Sequence[Any] = DEFAULT_OPPONENTS,
        seat: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(Engine(rules, build_agent_specs(opponents), num_envs, seat), **options)


class FarkleSoloVectorEnv(BaseVectorEnv):
    """A batch of `FarkleSoloEnv` games, which `gymnasium.make_vec` creates.

    Args:
        num_envs: The number of games.
        rules: As for `FarkleSoloEnv`.
        **options: The keyword arguments of `FarkleSoloEnv` and of `BaseVectorEnv`.
    """

    def __init__(self, num_envs: int = 1, rules: RulesLike = "lite", **options: Any) -> None:
        super().__init__(Engine(rules, [None], num_envs), **options)
