"""Building a game record from the fields of a `State`, and rejecting impossible states."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from farkle_env._numba import Array, direct_kernel
from farkle_env._utils import FarkleError, validate_integer
from farkle_env.core.dice import ROLL_INDEX, validate_dice
from farkle_env.core.game import (
    DICE_COUNT,
    FARKLES_FOR_PENALTY,
    GAME_DTYPE,
    MAX_PLAYERS,
    MAX_POINTS,
    PLAYING,
    POINT_UNIT,
    STATE_FIELDS,
    create_struct,
    view_game,
)
from farkle_env.core.rules import Rules
from farkle_env.core.transitions import compute_status

_MAX_ROUND = 1_000_000
_STATE_STRUCTS = [create_struct(STATE_FIELDS, players) for players in range(MAX_PLAYERS + 1)]


def build_record(
    rules: Rules,
    tables: Array,
    dice: Iterable[int],
    scores: Sequence[int],
    player: int,
    turn_points: int,
    farkles: Sequence[int] | None,
    round: int,
    dice_left: int | None,
) -> bytearray:
    """Validate the arguments of `State`, and return them as the bytes of a game record."""
    scores = _validate_scores(rules, scores)
    players = len(scores)
    player = validate_integer("player", player, 0, players - 1)
    farkles = [0] * players if farkles is None else _validate_farkles(farkles, players)
    round = validate_integer("round", round, 0, rules.solo_rounds if players == 1 else _MAX_ROUND)
    dice, turn_points = validate_dice(dice), _validate_points("turn_points", turn_points, 0)
    if dice_left is not None:
        dice_left = validate_integer("dice_left", dice_left, 0, DICE_COUNT)

    record = bytearray(GAME_DTYPE.itemsize)
    turn_fields = (turn_points, round, ROLL_INDEX[dice], len(dice) or dice_left or DICE_COUNT)
    _STATE_STRUCTS[players].pack_into(record, 0, *scores, *farkles, *turn_fields, player, players, PLAYING)
    if _update_status.call(tables, record) == PLAYING:
        _validate_last_round(rules, scores, player)
        _validate_turn(tables, dice, dice_left)
    elif dice or dice_left or turn_points:
        raise FarkleError("with these scores and this round the game is over: omit dice, dice_left and turn_points.")
    return record


def _validate_points(name: str, value: int, minimum: int) -> int:
    if (points := validate_integer(name, value, minimum, MAX_POINTS)) % POINT_UNIT:
        raise FarkleError(f"{name} must be a multiple of {POINT_UNIT}, not {value}.")
    return points


def _validate_scores(rules: Rules, scores: Any) -> list[int]:
    if not _is_one_dimensional(scores) or not 1 <= len(scores) <= MAX_PLAYERS:
        raise FarkleError(f"scores must hold one number for each of 1 to {MAX_PLAYERS} players.")
    return [_validate_points("each score", points, rules.score_floor) for points in scores]


def _validate_farkles(farkles: Any, players: int) -> list[int]:
    if not _is_one_dimensional(farkles) or len(farkles) != players:
        raise FarkleError(f"farkles must hold one count for each of the {players} scores.")
    return [validate_integer("each farkle count", count, 0, FARKLES_FOR_PENALTY - 1) for count in farkles]


def _is_one_dimensional(values: object) -> bool:
    return isinstance(values, Sequence) or (isinstance(values, np.ndarray) and values.ndim == 1)


def _validate_last_round(rules: Rules, scores: list[int], player: int) -> None:
    if len(scores) > 1 and rules.ending == "finish_round":
        for seat in range(player, len(scores)):
            if scores[seat] >= rules.target:
                raise FarkleError(f"seat {seat} has reached the target, so the game ended with the last round.")


def _validate_turn(tables: Array, dice: tuple[int, ...], dice_left: int | None) -> None:
    if not dice:
        if dice_left == 0:
            raise FarkleError("the game is not over: pass the dice that were rolled, or dice_left from 1 to 6.")
    elif dice_left and dice_left != len(dice):
        raise FarkleError("pass either the dice that were rolled or dice_left, not both.")
    elif not tables["max_points"][0, ROLL_INDEX[dice]]:
        raise FarkleError(f"the roll {dice} is a farkle: no die scores, so there is no move to choose.")


@direct_kernel
def _update_status(tables: Array, record: bytearray) -> int:
    game = view_game(record)
    game.status = compute_status(tables[0], game)
    return int(game.status)
