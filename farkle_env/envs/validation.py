"""Validation of the environments' constructor arguments and actions."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from farkle_env._numba import Array
from farkle_env._utils import FarkleError, IllegalMoveError, validate_choice, validate_integer
from farkle_env.core import MAX_PLAYERS, get_action_count
from farkle_env.engine import Engine
from farkle_env.envs.kernels import NEEDS_RESET, OUT_OF_RANGE, PLAY_NEAREST, RAISE_ON_ILLEGAL, find_invalid_action

RENDER_METADATA: dict[str, Any] = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 2}
DEFAULT_OPPONENTS = ("builtin:max-score",)
V1_OPTIONS = {"actions": "compact", "illegal_action": "nearest", "reward": "shaped", "observation_bounds": "tight"}

_LIBRARY_PACKAGES = ("farkle_env", "farkle_agents", "gymnasium", "pettingzoo", "stable_baselines3", "sb3_contrib")


def build_external_agent_specs(players: int) -> list[None]:
    """Return the agent specs of a game in which the external agent plays every seat."""
    return [None] * validate_integer("players", players, 2, MAX_PLAYERS)


def build_agent_specs(opponents: Any) -> list[Any]:
    """Return the agent specs of the external agent followed by `opponents`, a list or a single opponent."""
    if isinstance(opponents, str | os.PathLike) or not isinstance(opponents, Sequence):
        opponents = [opponents]
    if not 1 <= len(opponents) < MAX_PLAYERS:
        raise FarkleError(
            f"expected 1 to {MAX_PLAYERS - 1} opponents, got {len(opponents)}. For solo play, use FarkleSolo-v0."
        )
    if any(opponent is None for opponent in opponents):
        raise FarkleError("an opponent cannot be None. Pass a name such as 'max-score', or an agent.")
    return [None, *opponents]


def validate_render_mode(mode: str | None) -> str | None:
    """Return the normalized render mode, or raise a `FarkleError`."""
    return None if mode is None else validate_choice("render_mode", mode, RENDER_METADATA["render_modes"])


class ActionValidator:
    """An environment's action encoding, and its errors and warnings about actions."""

    def __init__(self, actions: str, option_bits: int) -> None:
        self.action_count = get_action_count(actions)
        self.encoding = actions.strip().lower()
        self._is_strict = bool(option_bits & RAISE_ON_ILLEGAL)
        self._is_warning_due = not option_bits & PLAY_NEAREST

    def create_error(self, status_code: int, action: object, engine: Engine, index: int = 0) -> Exception:
        """Return the exception for a kernel's rejection of `action` in the game `index`."""
        context = f" in game {index}" if len(engine.games) > 1 else ""
        if status_code == NEEDS_RESET:
            return ResetNeeded(f"no episode is running{context}. Call reset() first.")
        if status_code == OUT_OF_RANGE:
            return FarkleError(f"action must be an integer from 0 to {self.action_count - 1}, got {action!r}{context}.")
        return IllegalMoveError(f"action {action}{context} is not legal in {engine.get_state(index)}. Use the mask.")

    def validate_batch(self, actions: Any, engine: Engine, autoresets: bool, all_ready: bool = False) -> Array:
        """Return `actions` as a writable, contiguous int64 array, or raise the error of the first rejected one."""
        actions, games = np.asarray(actions), engine.games
        if actions.shape != games.shape or actions.dtype.kind not in "iu":
            raise FarkleError(
                f"actions must be integers of shape {games.shape}, got dtype={actions.dtype}, shape={actions.shape}."
            )
        converted: Array = actions.astype(np.int64, copy=not actions.flags.carray)
        index, status_code = find_invalid_action(
            engine.tables, games, converted, self.action_count, self._is_strict, autoresets, all_ready
        )
        if status_code:
            raise self.create_error(status_code, int(actions[index]), engine, index)
        return converted

    def warn_once(self) -> None:
        """Warn about the first illegal action, at the innermost stack frame outside the library packages."""
        if self._is_warning_due:
            self._is_warning_due = False
            packages = (sys.modules[name] for name in _LIBRARY_PACKAGES if name in sys.modules)
            warnings.warn(
                "An illegal action was played and counts as a farkle. Usually the mask was not passed: take it "
                "from info['action_mask'] or action_masks(). This warning is issued once per environment.",
                skip_file_prefixes=tuple(package.__path__[0] + os.sep for package in packages),
            )
