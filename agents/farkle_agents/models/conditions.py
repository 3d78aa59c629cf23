"""Validation at every entry point of a model: rules, player count, observations and action masks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from farkle_env import FarkleError, Positions, Rules, observation_names
from farkle_env._numba import Array, batch_kernel, inline
from farkle_env.core import (
    ACTION_COUNTS,
    MAX_PLAYERS,
    PLAYING,
    SCORES_INDEX,
    Game,
    Games,
    Tables,
    create_observation_space,
    get_observation_size,
)
from farkle_env.core.inline import write_observation

ANY_RULES_PREFIX = "any-rules:"
PLAYERS_BY_OBSERVATION_SHAPE: dict[tuple[int, ...] | None, int] = {
    (get_observation_size(players),): players for players in range(1, MAX_PLAYERS + 1)
}
ENCODINGS_BY_ACTION_COUNT = {count: name for name, count in ACTION_COUNTS.items()}
NO_MISMATCH = -1
_TOLERANCE = 1e-5
_ANY_RULES_HINT = f"To override this check, prefix its name or path with {ANY_RULES_PREFIX!r}."


@dataclass(frozen=True, eq=False)
class TrainingConditions:
    """What a model file records about the environment that the model was trained in.

    Attributes:
        rules: The training rules, or None for a Stable-Baselines3 zip that does not record them.
        players: The player count.
        actions: The action encoding.
        bounds: Where `rules` is None, the observation space's `low` and `high`: shape (2, observation size).
        observations: Where `rules` is None, training observations: float32, shape (count, observation size).
    """

    rules: Rules | None
    players: int
    actions: str
    bounds: Array | None = None
    observations: Array | None = None

    def validate(self, model_name: str, rules: Rules, players: int, any_rules: bool = False) -> None:
        """Check that the model may play a game.

        Args:
            model_name: The name to use in error messages.
            rules: The rules of the game.
            players: The player count of the game.
            any_rules: Accept rules other than the training rules.

        Raises:
            FarkleError: If `players` or `rules` differ from the training conditions.
        """
        if players != self.players:
            raise FarkleError(f"{model_name} was trained for {self.players} player(s), not players={players}.")
        if any_rules:
            return
        if self.rules is not None:
            expected, actual = self.rules.get_effective_fields(players), rules.get_effective_fields(players)
            changes = [f"{key} {value}, not {actual[key]}" for key, value in expected.items() if value != actual[key]]
            if changes:
                raise FarkleError(f"{model_name} was trained for other rules: {'; '.join(changes)}. {_ANY_RULES_HINT}")
        elif not self._is_consistent_with(rules):
            raise FarkleError(
                f"{model_name} was trained for other rules than {rules} or on transformed observations, and does "
                f"not record its rules. Pass them as --rules or rules=. {_ANY_RULES_HINT}"
            )

    def _is_consistent_with(self, rules: Rules) -> bool:
        spaces = [create_observation_space(rules, self.players, is_tight) for is_tight in (False, True)]
        if self.bounds is not None and not any(np.allclose(self.bounds, [space.low, space.high]) for space in spaces):
            return False
        return self.observations is None or are_valid_observations(self.observations, rules, self.players)


@inline
def find_mismatched_entry(tables: Tables, game: Game, observation: Array, scratch: Array) -> int:
    """Return the index of the first entry of `observation` that `game` does not reproduce, or NO_MISMATCH."""
    write_observation(tables, game, game.player, scratch)
    # The entries after the farkle counts depend on the current player, which a terminal observation omits.
    entry_count = len(observation) if game.status == PLAYING else SCORES_INDEX + 2 * game.players
    first_index = entry_count
    for index in range(entry_count):  # a reduction with no early exit, so that it vectorizes
        is_close = abs(observation[index] - scratch[index]) <= _TOLERANCE * (1 + abs(scratch[index]))
        first_index = min(first_index, entry_count if is_close else index)
    return first_index if first_index < entry_count else NO_MISMATCH


@batch_kernel
def _find_first_mismatch(tables: Array, games: Games, observations: Array, scratch: Array) -> tuple[int, int]:
    for row in range(len(games)):
        index = find_mismatched_entry(tables[0], games[row], observations[row], scratch)
        if index != NO_MISMATCH:
            return row, index
    return 0, NO_MISMATCH


def decode_observations(observations: Any, rules: Rules, players: int) -> Positions:
    """Convert observations to states, and check that each state reproduces its observation.

    A transformed observation fails this round trip, and so does one that shows the effect of other rules.

    Args:
        observations: The current players' observations, of shape (count, observation size).
        rules: The rules that the observations are expected to come from.
        players: The player count.

    Returns:
        One state for each observation.

    Raises:
        FarkleError: If the shape is wrong, or no state under `rules` has one of the observations.
    """
    observations = np.ascontiguousarray(observations, np.float32)
    positions = Positions.from_observations(observations, rules, players)
    scratch = np.empty(observations.shape[1], np.float32)
    row, index = _find_first_mismatch(positions.tables, positions.games, observations, scratch)
    if index != NO_MISMATCH:
        raise FarkleError(
            f"observation entry {observation_names(players)[index]}={observations[row, index]:g} is invalid under "
            f"rules {rules} (expected {scratch[index]:g}). The model needs observations from an environment with "
            "these rules and no observation transform such as VecNormalize."
        )
    return positions


def are_valid_observations(observations: Array, rules: Rules, players: int) -> bool:
    """Return whether `decode_observations` accepts these arguments."""
    try:
        decode_observations(observations, rules, players)
    except FarkleError:
        return False
    return True


def restrict_masks(legal_masks: Array, action_masks: Any, actions: str) -> Array:
    """Intersect the masks of legal actions with the masks that a caller supplied.

    Args:
        legal_masks: int8, of shape (count, action count).
        action_masks: Nonzero where an action is allowed, of the same shape; (action count,) if count is 1.
        actions: The model's action encoding.

    Returns:
        The actions that are both legal and allowed: int8, of shape (count, action count).

    Raises:
        FarkleError: If `action_masks` has another shape, or allows no legal action in some row.
    """
    allowed = np.atleast_2d(np.asarray(action_masks, np.bool_))
    if allowed.shape != legal_masks.shape:
        raise FarkleError(
            f"expected {len(legal_masks)} action mask(s) of length {ACTION_COUNTS[actions]}, got shape "
            f"{np.shape(action_masks)}. The model needs an environment with actions={actions!r}."
        )
    if allowed.tobytes() == legal_masks.tobytes():  # the usual case, in the training loop
        return legal_masks
    masks: Array = legal_masks & allowed.view(np.int8)
    if not (has_action := masks.any(axis=1)).all():
        row = has_action.argmin()
        raise FarkleError(
            f"the action mask in row {row} allows none of the legal actions, which are "
            f"{np.flatnonzero(legal_masks[row]).tolist()}. Pass the mask that belongs to the observation."
        )
    return masks
