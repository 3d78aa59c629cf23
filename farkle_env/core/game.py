"""The game record: the structured NumPy element that every kernel operates on."""

import struct
from collections.abc import Iterable

import numpy as np

from farkle_env._numba import Array, Record, inline, view_as_record

DICE_COUNT = 6
POINT_UNIT = 50
"""Every score is a multiple of this many points."""
MAX_PLAYERS = 8
MAX_POINTS = 100_000_000
"""The upper limit of a score or a turn total in a state, well below the int32 maximum."""
FARKLES_FOR_PENALTY = 3

# game.status
PLAYING, OVER, TRUNCATED = range(3)
# game.episode_status, which lags behind game.status until the environment has reported the last step
EPISODE_RESET, EPISODE_RUNNING, EPISODE_DONE = range(3)
# game.waiting_for, besides the id of a Python agent
EXTERNAL_AGENT, EXTERNAL_ROLL = -1, -2

GAME_DTYPE = np.dtype(
    [
        # The state.
        ("scores", np.int32, MAX_PLAYERS),
        ("farkles", np.uint8, MAX_PLAYERS),
        ("turn_points", np.int32),
        ("round", np.int32),
        ("roll", np.uint16),
        ("dice_left", np.uint8),
        ("player", np.uint8),
        ("players", np.uint8),
        ("status", np.int8),
        # The episode.
        ("seat", np.uint8),
        ("episode_status", np.int8),
        ("agent_ids", np.int16, MAX_PLAYERS),
        ("waiting_for", np.int16),
        ("uses_external_rolls", np.bool_),
        ("illegal_action", np.bool_),
        ("index", np.int32),
        # The random streams.
        ("dice_key", np.uint64),
        ("policy_key", np.uint64),
        ("rolls_this_turn", np.int32),
        # Counters.
        ("decision_count", np.int32),
        ("seat_farkle_count", np.int32),
        ("reward_baseline", np.int32),  # what the next reward subtracts: a solo score, or a fixed-point potential
    ],
    align=True,
)

STATE_FIELDS = ("scores", "farkles", "turn_points", "round", "roll", "dice_left", "player", "players", "status")


def create_struct(names: Iterable[str], seat_count: int = MAX_PLAYERS) -> struct.Struct:
    """Return a struct for the fields `names` of a record's bytes, which is many times faster than NumPy field access.

    Of a field that is indexed by seat, it covers the first `seat_count` entries.
    """
    assert GAME_DTYPE.fields is not None
    layout = ""
    for name in names:
        dtype, offset = GAME_DTYPE.fields[name][:2]
        layout += f"{offset - struct.calcsize(layout)}x{seat_count if dtype.shape else 1}{dtype.base.char}"
    return struct.Struct(layout)


type Game = Record
type Games = Array


@inline
def view_game(record: bytearray) -> Game:
    """Return the game whose bytes are `record`. Python creates a bytearray many times faster than a NumPy array."""
    return view_as_record(record, GAME_DTYPE)


def load_games(content: bytes | bytearray) -> Games:
    """Return a writable array of game records from their bytes."""
    return np.frombuffer(bytearray(content), GAME_DTYPE)


def copy_games(games: Games) -> Games:
    """Copy game records as bytes. `ndarray.copy` goes field by field, which is many times slower."""
    return load_games(games.tobytes())


def concatenate_games(arrays: Iterable[Games]) -> Games:
    """Concatenate arrays of game records as bytes, for the same reason as `copy_games`."""
    return load_games(b"".join(games.tobytes() for games in arrays))
