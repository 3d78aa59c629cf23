"""The 923 sorted rolls of one to six dice, and sampling them. A roll is represented by its index in `ROLLS`."""

import itertools
from collections.abc import Iterable

import numpy as np

from farkle_env._numba import Array, inline
from farkle_env._utils import FarkleError, validate_integer
from farkle_env.core.game import DICE_COUNT, MAX_PLAYERS, Game
from farkle_env.core.rng import generate_bits, sample_bounded_integer

FACES = range(1, 7)
ROLLS: list[tuple[int, ...]] = [
    roll for size in range(1, DICE_COUNT + 1) for roll in itertools.combinations_with_replacement(FACES, size)
]
NO_ROLL = len(ROLLS)
ROLLS.append(())
ROLL_INDEX = {roll: index for index, roll in enumerate(ROLLS)}
ROLL_SIZE = np.array([len(roll) for roll in ROLLS])
ROLL_FACES = np.array([roll + (0,) * (DICE_COUNT - len(roll)) for roll in ROLLS])

FACE_CODE = np.array([0, *(7 ** np.arange(6))])
"""Summed over dice, this encodes their face counts in base 7."""
_ROLL_CODE = FACE_CODE[ROLL_FACES].sum(axis=1)
CODE_TO_ROLL = np.full(6 * FACE_CODE[6] + 1, NO_ROLL, np.uint16)
CODE_TO_ROLL[_ROLL_CODE] = np.arange(len(ROLLS))

_ROLL_PLUS_DIE = CODE_TO_ROLL.take(np.add.outer(_ROLL_CODE, FACE_CODE[1:]), mode="clip")
"""Indexed by [roll of up to five dice, face - 1]: the roll with that die added."""


def _build_outcome_table() -> Array:
    """Map the ordered outcomes of 0 to 6 dice, each numbered by its faces in base 6, to sorted rolls."""
    rolls = [np.array([NO_ROLL], np.uint16)]
    while len(rolls) <= DICE_COUNT:
        rolls.append(_ROLL_PLUS_DIE[rolls[-1]].ravel())
    return np.concatenate(rolls)


_OUTCOME_TO_ROLL = _build_outcome_table()
OUTCOME_COUNT = 6 ** np.arange(DICE_COUNT + 1)
"""The number of ordered outcomes, by number of dice."""
_OUTCOME_OFFSET = (np.cumsum(OUTCOME_COUNT) - OUTCOME_COUNT).astype(np.uint32)
ROLL_MULTIPLICITY = np.bincount(_OUTCOME_TO_ROLL[1:], minlength=len(ROLLS))
"""The number of ordered outcomes that give each roll."""


def validate_dice(dice: Iterable[int], name: str = "dice") -> tuple[int, ...]:
    """Return up to six faces from 1 to 6 as a sorted tuple, or raise a `FarkleError` about the parameter `name`."""
    if type(dice) is tuple:  # a fast path for sorted rolls
        for face in dice:
            if type(face) is not int:  # True and 1.0 equal 1
                break
        else:
            if dice in ROLL_INDEX:
                return dice
    elif type(dice) is list:
        return validate_dice(tuple(dice), name)
    if not isinstance(dice, Iterable) or len(faces := list(itertools.islice(dice, DICE_COUNT + 1))) > DICE_COUNT:
        raise FarkleError(f"{name} must be a sequence of up to {DICE_COUNT} faces, such as (1, 1, 5).")
    return tuple(sorted(validate_integer(f"each face in {name}", face, 1, 6) for face in faces))


@inline
def sample_roll(game: Game) -> int:
    """Sample the next roll of `game.dice_left` dice."""
    # Each turn has its own substream, so games with one seed keep common random numbers after their moves diverge.
    turn = game.round * MAX_PLAYERS + game.player
    bits = generate_bits(game.dice_key, (turn << 32) + game.rolls_this_turn)
    game.rolls_this_turn += 1
    outcome, faces = np.uint32(sample_bounded_integer(bits, OUTCOME_COUNT[game.dice_left])), np.uint32(6)
    # Adding the last die separately keeps both tables small enough for the CPU cache.
    other_dice = _OUTCOME_TO_ROLL[_OUTCOME_OFFSET[game.dice_left - 1] + outcome // faces]
    return int(_ROLL_PLUS_DIE[other_dice, outcome % faces])
