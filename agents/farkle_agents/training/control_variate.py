"""Zero-mean features of the roll that follows an action, which explain most of the noise in a TD target.

The critic learns their coefficients together with the value. They depend only on the rules and the dice
probabilities, and subtracting them leaves the target's expectation unchanged.
"""

import functools

import numpy as np

from farkle_env import Positions, Rules
from farkle_env._numba import Array, batch_kernel
from farkle_env.core import (
    BANK_BIT,
    DICE_COUNT,
    KEEP_SIZE,
    NO_ROLL,
    PLAYING,
    POINTS_SCALE,
    ROLL_MULTIPLICITY,
    ROLL_SIZE,
    Games,
    get_action_count,
    get_tables,
)
from farkle_env.core.inline import count_dice_left, decode_action

_ROLL_FEATURE_COUNT = 4
CONTROL_COUNT = 2 * _ROLL_FEATURE_COUNT
"""The features of the roll that continues a turn, followed by those of the first roll of the next turn."""
_FEATURE_SCALE = 0.2
_MAX_SCALED_POINTS = 3.0


@functools.lru_cache(maxsize=16)
def _compute_roll_features(rules: Rules) -> tuple[Array, Array]:
    """Return the features by roll, and their means by dice count. Mean 0 is that of six dice that score."""
    tables = get_tables(rules)[0]
    points = np.minimum(tables["max_points"] / POINTS_SCALE, _MAX_SCALED_POINTS)
    is_hot_dice = tables["best_points"][np.arange(len(points)), ROLL_SIZE] > 0
    features = _FEATURE_SCALE * np.column_stack([points > 0, is_hot_dice, points, np.sqrt(points)])
    selections = [(ROLL_SIZE == DICE_COUNT) & (points > 0), *(count == ROLL_SIZE for count in range(1, DICE_COUNT + 1))]
    return features, np.array([np.average(features, 0, ROLL_MULTIPLICITY * rolls) for rolls in selections])


def compute_controls(positions: Positions, actions: Array, encoding: str, episode_ends: Array) -> Array:
    """Compute the controls of a rollout of `steps` steps in `n` games.

    Args:
        positions: The `(steps + 1) * n` decision states, in order of step and then of game.
        actions: The legal actions taken in all but the last n: int64, of shape (steps * n,).
        encoding: Their action encoding.
        episode_ends: Whether each action ended its episode: bool, of shape (steps * n,).

    Returns:
        The controls: float32, of shape (steps * n, CONTROL_COUNT).
    """
    controls = np.zeros((len(actions), CONTROL_COUNT), np.float32)
    features, means = _compute_roll_features(positions.rules)
    action_count = get_action_count(encoding)
    _write_controls(positions.tables, positions.games, actions, action_count, episode_ends, features, means, controls)
    return controls


@batch_kernel
def _write_controls(
    tables: Array,
    games: Games,
    actions: Array,
    action_count: int,
    episode_ends: Array,
    features: Array,
    means: Array,
    controls: Array,
) -> None:
    for index, action in enumerate(actions):
        game, successor = games[index], games[index + len(games) - len(actions)]
        if game.status != PLAYING:
            continue
        move, turn_continues = decode_action(tables[0], game, action, action_count), successor.turn_points > 0
        for column in range(_ROLL_FEATURE_COUNT):
            if move < BANK_BIT:  # a farkle is not observed, and has the features of no roll
                roll = int(successor.roll) if turn_continues else NO_ROLL
                dice_count = count_dice_left(game.dice_left, KEEP_SIZE[move])
                controls[index, column] = features[roll, column] - means[dice_count, column]
            if not turn_continues and not episode_ends[index]:
                controls[index, _ROLL_FEATURE_COUNT + column] = features[successor.roll, column] - means[0, column]
