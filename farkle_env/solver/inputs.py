"""Conversion of the inputs of a `Solution` to `Positions`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from farkle_env._numba import Array
from farkle_env._utils import FarkleError
from farkle_env.core.game import OVER
from farkle_env.core.observation import SCORES_INDEX, observation_names
from farkle_env.core.positions import Positions
from farkle_env.core.rules import Rules
from farkle_env.core.state import State

type States = Positions | Iterable[State] | Array | Iterable[Array]

_OBSERVATION_TOLERANCE = 1e-5


def read_states(states: States, rules: Rules, players: int) -> tuple[Positions, Array | None]:
    """Convert states or observations to a batch.

    Returns:
        The batch and, for observations, a mask of the rows that do not determine a value.

    Raises:
        FarkleError: If `states` belong to another game, or are neither states nor observations.
    """
    if not isinstance(states, Positions):
        is_array = hasattr(states, "__array__") and getattr(states, "dtype", None) != np.dtype(object)
        items: Any = states if is_array or not isinstance(states, Iterable) else list(states)
        if not isinstance(items, list) or (items and not isinstance(items[0], State)):
            return _read_observations(items, rules, players)
        states = Positions.of(items)
    if states.players != players or (states.rules is not rules and states.rules != rules):
        raise FarkleError(
            f"this solution is for {players} player(s) under {rules}, and the state has "
            f"{states.players} under {states.rules}. Call solve(state.rules, state.players)."
        )
    return states, None


def _read_observations(observations: object, rules: Rules, players: int) -> tuple[Positions, Array]:
    try:
        array = np.asarray(observations, np.float32)
    except TypeError, ValueError:
        raise FarkleError(
            f"states must be a list of State or an array of observations, got {type(observations).__name__}."
        ) from None
    positions = Positions.from_observations(array, rules, players)
    # Decoding clips and rounds, so it would turn a normalized observation into some other state.
    size = SCORES_INDEX + 2 * players + 1  # the remaining entries are redundant
    expected = positions.observations()[:, :size]
    is_equal = np.isclose(array[:, :size], expected, rtol=_OBSERVATION_TOLERANCE, atol=_OBSERVATION_TOLERANCE)
    if not is_equal.all():
        row, column = np.argwhere(~is_equal)[0]
        raise FarkleError(
            f"row {row} is not an observation under the rules {rules}: {observation_names(players)[column]} is "
            f"{array[row, column]:g}, expected {expected[row, column]:g}. Pass observations that are not normalized."
        )
    games = positions.games
    if players == 1:
        has_result = games["round"] >= rules.solo_rounds
    else:
        first, second = games["scores"][:, :2].T
        # An observation does not show who reached a tied score first.
        has_result = (np.maximum(first, second) >= rules.target) & ((first != second) | (rules.ties == "shared"))
    return positions, (games["status"] == OVER) & ~has_result
