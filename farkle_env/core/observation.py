"""The observation encoding. It is frozen: stored models depend on every entry."""

import numpy as np
from gymnasium.spaces import Box

from farkle_env._numba import Array, inline
from farkle_env._utils import validate_integer
from farkle_env.core.dice import CODE_TO_ROLL, FACE_CODE, NO_ROLL, ROLL_SIZE
from farkle_env.core.game import (
    DICE_COUNT,
    FARKLES_FOR_PENALTY,
    MAX_PLAYERS,
    MAX_POINTS,
    OVER,
    PLAYING,
    POINT_UNIT,
    Game,
)
from farkle_env.core.rules import RULES_FORMAT, Rules
from farkle_env.core.tables import POINTS_SCALE, ROLL_FEATURE_COUNT, Tables, get_tables
from farkle_env.core.transitions import (
    count_remaining_turns,
    get_max_score,
    get_max_turn_total,
    get_next_seat,
    is_last_round,
    is_turn_total_legal,
)

TURN_POINTS_INDEX, BANK_POINTS_INDEX, SCORES_INDEX = range(ROLL_FEATURE_COUNT, ROLL_FEATURE_COUNT + 3)
RULES_ATTRIBUTE = "farkle_rules"
_MAX_FARKLES = FARKLES_FOR_PENALTY - 1
_BANK_FACTORS = np.array([0, 1 / POINTS_SCALE])
"""Indexed by whether banking is legal. LLVM would turn a product with that condition into an unpredictable branch."""


def observation_names(players: int = 2) -> list[str]:
    """Return the name of each entry of the observation. Player 0 is the observer, player 1 moves next, and so on.

    | Entry | Value |
    |---|---|
    | `count_F` | dice that show the face F, divided by 6 |
    | `dice_N` | 1 if the roll has N dice |
    | `keep_N` | points of the best keep of N dice, divided by 1,000; 0 if there is none |
    | `turn_points` | points kept before this roll, divided by 1,000 |
    | `bank_points` | the highest total that can be banked now, divided by 1,000; 0 if banking is illegal |
    | `score_P` | the score divided by the target; in solo play, by 1,000 times the number of rounds |
    | `farkles_P` | consecutive farkles, divided by 2 |
    | `seat` | the observer's seat, from 0 (first) to 1 (last) |
    | `last_round` | 1 once a player has reached the target |
    | `turns_to_come` | in the last round, the fraction of the opponents who still have a turn |
    | `rounds_left` | in solo play, instead of the last three: the fraction of rounds not completed |

    Args:
        players: The number of players, from 1 to 8.

    Returns:
        23 names for solo play, and `23 + 2 * players` otherwise.
    """
    seats = range(validate_integer("players", players, 1, MAX_PLAYERS))
    return [
        *(f"{name}_{number}" for name in ("count", "dice", "keep") for number in range(1, 7)),
        "turn_points",
        "bank_points",
        *(f"{name}_{seat}" for name in ("score", "farkles") for seat in seats),
        *(["rounds_left"] if players == 1 else ["seat", "last_round", "turns_to_come"]),
    ]


def get_observation_size(players: int) -> int:
    """Return the length of an observation for this number of players."""
    return SCORES_INDEX + 2 * players + (1 if players == 1 else 3)


def create_observation_space(rules: Rules, players: int, is_tight: bool = False) -> Box:
    """Create the float32 observation space. With `is_tight`, it holds the results of `clip_observation`."""
    low = np.zeros(get_observation_size(players), np.float32)
    high = np.ones_like(low)
    if is_tight:
        tables = get_tables(rules)[0]
        max_bank = tables["turn_points_bound"] + tables["max_points"].max()
        score_scale = POINTS_SCALE * rules.solo_rounds if players == 1 else rules.target
        high[:ROLL_FEATURE_COUNT] = tables["roll_features"].max(axis=0)
        high[TURN_POINTS_INDEX:SCORES_INDEX] = tables["turn_points_bound"] / POINTS_SCALE, max_bank / POINTS_SCALE
        high[SCORES_INDEX : SCORES_INDEX + players] = tables["score_bound"][int(players > 1)] / score_scale
    else:  # points have no upper limit in play
        high[observation_names(players).index("keep_1") : SCORES_INDEX + players] = MAX_POINTS / POINT_UNIT * 10
    low[SCORES_INDEX : SCORES_INDEX + players] = rules.score_floor / (POINTS_SCALE if players == 1 else rules.target)
    space = Box(low, high, dtype=np.float32)
    # Stable-Baselines3 saves a space's attributes as JSON, so a model's zip records its training rules.
    vars(space)[RULES_ATTRIBUTE] = {"format": RULES_FORMAT, **dict(rules)}
    return space


@inline
def get_score_scale(tables: Tables, game: Game) -> int:
    """Return the points that correspond to a score entry of 1."""
    return int(POINTS_SCALE * tables.solo_rounds if game.players == 1 else tables.target)


@inline
def write_observation(tables: Tables, game: Game, observer: int, out: Array) -> None:
    """Write the observation of the seat `observer` into `out`."""
    features = tables.roll_features[game.roll]
    for index in range(ROLL_FEATURE_COUNT):
        out[index] = features[index]
    # Multiplying by a float64 reciprocal is faster than dividing, and rounds to the same float32 for such integers.
    total = get_max_turn_total(tables, game)
    bank_entry = total * _BANK_FACTORS[int(is_turn_total_legal(tables, game, total, True))]
    out[TURN_POINTS_INDEX], out[BANK_POINTS_INDEX] = game.turn_points * (1 / POINTS_SCALE), bank_entry

    if game.players == 2:  # a constant player count lets the compiler unroll the common case
        _write_player_entries(tables, game, observer, 2, out)
    else:
        _write_player_entries(tables, game, observer, game.players, out)


@inline
def _write_player_entries(tables: Tables, game: Game, observer: int, players: int, out: Array) -> None:
    factor = 1 / get_score_scale(tables, game)
    seat = int(observer)
    for index in range(players):
        out[SCORES_INDEX + index] = game.scores[seat] * factor
        out[SCORES_INDEX + players + index] = game.farkles[seat] / _MAX_FARKLES
        seat = get_next_seat(game, seat)

    offset = SCORES_INDEX + 2 * players
    if players == 1:
        out[offset] = 1 - game.round / tables.solo_rounds
    else:
        last_round = is_last_round(tables, game)
        out[offset] = observer / (players - 1)
        out[offset + 1] = last_round
        out[offset + 2] = count_remaining_turns(tables, game) / (players - 1) if last_round else 0.0


@inline
def clip_observation(tables: Tables, game: Game, out: Array) -> None:
    """Change the observation `out` of `game` to that of the state with its points clipped to the tight bounds."""
    if game.turn_points > tables.turn_points_bound:
        out[TURN_POINTS_INDEX] = tables.turn_points_bound / POINTS_SCALE
        if out[BANK_POINTS_INDEX]:
            out[BANK_POINTS_INDEX] = (tables.turn_points_bound + tables.max_points[game.roll]) / POINTS_SCALE
    score_bound = tables.score_bound[int(game.players > 1)]
    if get_max_score(game) > score_bound:
        for index in range(SCORES_INDEX, SCORES_INDEX + game.players):
            out[index] = min(out[index], score_bound / get_score_scale(tables, game))


@inline
def _round_and_clip(value: float, low: int, high: int) -> int:
    return int(np.rint(min(value, high) if value >= low else low))  # NaN becomes `low`


@inline
def read_observation(tables: Tables, observation: Array, game: Game) -> None:
    """Invert `write_observation` for the current player. `game.players` must be set; invalid entries are clipped."""
    code, dice_count = 0, 0
    for face in range(DICE_COUNT):
        count = _round_and_clip(observation[face] * DICE_COUNT, 0, DICE_COUNT - dice_count)
        code, dice_count = code + count * FACE_CODE[face + 1], dice_count + count
    game.roll = CODE_TO_ROLL[code] if tables.max_points[CODE_TO_ROLL[code]] else NO_ROLL
    game.dice_left = ROLL_SIZE[game.roll]
    game.status = OVER if game.roll == NO_ROLL else PLAYING
    min_units, max_units = tables.score_floor // POINT_UNIT, MAX_POINTS // POINT_UNIT
    turn_units = observation[TURN_POINTS_INDEX] * POINTS_SCALE / POINT_UNIT
    game.turn_points = POINT_UNIT * _round_and_clip(turn_units, 0, max_units)

    players = int(game.players)
    entry = observation[SCORES_INDEX + 2 * players]  # `rounds_left` in solo play, otherwise `seat`
    game.round = _round_and_clip((1 - entry) * tables.solo_rounds, 0, tables.solo_rounds) if players == 1 else 0
    game.player = game.seat = seat = _round_and_clip(entry * (players - 1), 0, players - 1)
    scale = get_score_scale(tables, game) / POINT_UNIT
    for index in range(SCORES_INDEX, SCORES_INDEX + players):
        game.scores[seat] = POINT_UNIT * _round_and_clip(observation[index] * scale, min_units, max_units)
        game.farkles[seat] = _round_and_clip(observation[index + players] * _MAX_FARKLES, 0, _MAX_FARKLES)
        seat = get_next_seat(game, seat)
