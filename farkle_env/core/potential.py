"""The potential of `reward="shaped"`: an estimate of the return from the scores and the rules."""

import numpy as np

from farkle_env._numba import Array, batch_kernel, inline
from farkle_env.core.game import PLAYING, Game, Games
from farkle_env.core.positions import Positions
from farkle_env.core.tables import Tables
from farkle_env.core.transitions import get_max_turn_total

POTENTIAL_SCALE = 2**16
"""Potentials are fixed-point numbers with this denominator, so that their differences sum without rounding error."""
_TURN_OFFSET_POINTS = 500  # about the mean turn total, so that an even game has a potential near 0
_MAX_POTENTIAL = 2
_LEAD_SCALE = 0.4  # the lead, as a fraction of the target, at which the potential is half its maximum


@inline
def compute_potential(tables: Tables, game: Game, seat: int) -> float:
    """Return the potential of a running multiplayer game for `seat`, in the units of the reward."""
    score_sum = game.scores[0] + game.scores[1]
    for other_seat in range(2, game.players):
        score_sum += game.scores[other_seat]
    own_points = game.scores[seat] + get_max_turn_total(tables, game) * (seat == game.player) - _TURN_OFFSET_POINTS
    # The lead over the mean opponent, times `opponent_count`, so that the function needs only one division.
    opponent_count = game.players - 1
    lead = opponent_count * own_points - (score_sum - game.scores[seat])
    return float(_MAX_POTENTIAL * lead / (_LEAD_SCALE * tables.target * opponent_count + abs(lead)))


@inline
def compute_fixed_point_potential(tables: Tables, game: Game, seat: int) -> int:
    """Return the potential for `seat` times `POTENTIAL_SCALE`, or 0 if the game has ended."""
    if game.status != PLAYING:
        return 0
    return int(compute_potential(tables, game, seat) * POTENTIAL_SCALE)


def compute_potentials(positions: Positions) -> Array:
    """Compute the potentials of multiplayer states. An environment uses 0 instead at an episode's first state.

    Args:
        positions: The states.

    Returns:
        The potential for each seat, and 0 in terminal states: float64, of shape (n, players).
    """
    potentials = np.empty((len(positions), positions.players))
    _write_potentials(positions.tables, positions.games, potentials)
    return potentials


@batch_kernel
def _write_potentials(tables: Array, games: Games, potentials: Array) -> None:
    for index in range(len(games)):
        for seat in range(potentials.shape[1]):
            potentials[index, seat] = compute_fixed_point_potential(tables[0], games[index], seat) / POTENTIAL_SCALE
