"""The start state distributions: the opening, random scores, or a list of states."""

import math

import numpy as np

from farkle_env._numba import inline
from farkle_env.core.game import POINT_UNIT, Game, Games
from farkle_env.core.rng import generate_bits, sample_uniform
from farkle_env.core.tables import POINTS_SCALE, Tables

OPENING_START, RANDOM_START, LISTED_START = range(3)
START_MODES = {"opening": OPENING_START, "random": RANDOM_START}

_ENDGAME_PROBABILITY = 0.75
_MEAN_ENDGAME_DEFICIT = 0.2  # as a fraction of the target
_FARKLE_PROBABILITY = 0.25


@inline
def _sample_fraction(key: np.uint64, counter: int) -> float:
    return sample_uniform(generate_bits(key, counter))


@inline
def sample_random_state(tables: Tables, game: Game, key: np.uint64) -> None:
    """Sample scores below the target and farkle counts, and in solo play the round, from the stream `key`."""
    is_endgame, progress = _sample_fraction(key, 0) < _ENDGAME_PROBABILITY, _sample_fraction(key, 1)
    if game.players == 1:
        game.round = int(progress * tables.solo_rounds)
    for seat in range(game.players):
        uniform = _sample_fraction(key, 2 + 2 * seat)
        if game.players == 1:
            points = uniform * game.round * POINTS_SCALE
        elif is_endgame:
            points = (1 + _MEAN_ENDGAME_DEFICIT * math.log(1 - uniform)) * (tables.target - 1)
        else:
            points = uniform * progress * tables.target
        game.scores[seat] = max(int(points), 0) // POINT_UNIT * POINT_UNIT
        uniform = _sample_fraction(key, 3 + 2 * seat)
        game.farkles[seat] = int(uniform < _FARKLE_PROBABILITY) + int(uniform < _FARKLE_PROBABILITY**2)


@inline
def sample_listed_state(start_games: Games, game: Game, key: np.uint64) -> None:
    """Copy the state of a uniformly sampled element of `start_games` into `game`."""
    copy_state(start_games[int(_sample_fraction(key, 0) * len(start_games))], game)


@inline
def copy_state(source: Game, game: Game) -> None:
    """Copy the state fields of `source` into `game`, which has the same player count."""
    for seat in range(game.players):
        game.scores[seat], game.farkles[seat] = source.scores[seat], source.farkles[seat]
    game.player, game.round, game.turn_points = source.player, source.round, source.turn_points
    game.roll, game.dice_left, game.status = source.roll, source.dice_left, source.status
