"""State and move values within a turn.

Only turn-start values are stored, so a query solves its turn again. The results are cached by turn-start state, in
pages of consecutive turn totals. A page is a function of its key alone, so no value depends on the cache's contents.
"""

from typing import NamedTuple

import numpy as np

from farkle_env._numba import Array, DirectKernel, Record, allocate_on_stack, batch_kernel, inline
from farkle_env.core.actions import (
    COMPACT_ACTION_COUNT,
    COMPACT_BANK_ACTION,
    FARKLE_ACTION,
    MOVE_TO_COMPACT_ACTION,
    canonicalize_action,
    decode_compact_action,
)
from farkle_env.core.dice import NO_ROLL
from farkle_env.core.game import DICE_COUNT, OVER, PLAYING, POINT_UNIT, Game, Games
from farkle_env.core.rng import generate_bits
from farkle_env.core.rules import Rules
from farkle_env.core.tables import BANK_BIT, KEEP_COUNT, KEEP_SIZE, Tables, get_tables
from farkle_env.core.transitions import apply_move_and_roll, count_dice_left, get_turn_total, is_move_legal
from farkle_env.solver.turn import FIRST_COMPLETE_UNITS
from farkle_env.solver.values import (
    SolverWorkspace,
    ValueTable,
    allocate_workspace,
    compute_bank_value,
    compute_farkle_value,
    get_previous_player_value,
    solve_game_turn,
)

PAGE_UNITS = 32
PAGE_DTYPE = np.dtype(
    [
        ("key", np.int64, 2),  # never zero
        # A roll value is `offset + scale * code`. That is half the size of a float64, and accurate to 2**-32 of the
        # range of its row, which is below the error from capping the turn.
        ("offsets", np.float64, DICE_COUNT),
        ("scales", np.float64, DICE_COUNT),
        ("codes", np.int32, (DICE_COUNT, PAGE_UNITS)),  # by [dice count - 1, units - (DICE_COUNT - dice count)]
    ]
)
SHARD_COUNT = 8
"""The number of independent parts of a cache, and so the maximum number of threads that can share it."""
DEFAULT_CACHE_BYTES = 176_000_000
"""This holds most of the turns that games under the presets reach."""
_BUCKET_COUNT = 2**21
_MAX_CODE = 2**31 - 1
_MOVE_COUNT = 2 * KEEP_COUNT
_TIE_TOLERANCE = 1e-12
_COMPACT_TIE_TOLERANCE = 1e-9


class Oracle(NamedTuple):
    """A solution's values, with a first-in, first-out cache of pages."""

    tables: Array
    values: ValueTable
    workspace: SolverWorkspace
    canonical_keeps: Array  # by roll: the legal ones in ascending order, followed by zeros
    buckets: Array  # by the hash of a key: the index, within its shard, of the latest page with that hash
    pages: Array  # of `PAGE_DTYPE`, with a range for each shard
    miss_counts: Array  # by shard


class Query(NamedTuple):
    """The arrays of `analyze_games`, with a row for each game. `action_values` and `moves` may have no rows."""

    values: Array
    best_actions: Array  # in the encoding of `action_values`, or `keeps` if it has no rows
    action_values: Array  # NaN where the action mask is 0; the number of columns selects the encoding
    moves: Array  # the only input: legal moves, or `FARKLE_ACTION`
    regrets: Array  # of `moves`


class Analysis(NamedTuple):
    """The exact values of n states, for their current players.

    Attributes:
        values: The state values: float64, of shape (n,).
        best_moves: An optimal `keeps` action for each state: int64, of shape (n,).
        move_values: The value of every legal `keeps` action, canonical or not, and NaN for the others: float64, of
            shape (n, 128). It has no rows if it was not requested.
    """

    values: Array
    best_moves: Array
    move_values: Array

    def compute_regrets(self, moves: Array) -> Array:
        """Return the state value minus the move value, for legal `keeps` actions of shape (n,)."""
        return np.asarray(self.values - self.move_values[np.arange(len(moves)), moves])


def allocate_oracle_workspace(rules: Rules, values: ValueTable) -> SolverWorkspace:
    """Allocate an `Oracle.workspace`. Each thread needs its own."""
    return allocate_workspace(rules, values, FIRST_COMPLETE_UNITS + PAGE_UNITS)


def create_oracle(rules: Rules, values: ValueTable, cache_bytes: int = DEFAULT_CACHE_BYTES) -> Oracle:
    """Create an oracle with an empty cache, whose memory becomes resident only as it fills."""
    tables = get_tables(rules)
    keeps = np.where(tables["keep_units"][0] > 0, np.arange(KEEP_COUNT, dtype=np.uint8), KEEP_COUNT)
    return Oracle(
        tables=tables,
        values=values,
        workspace=allocate_oracle_workspace(rules, values),
        canonical_keeps=np.sort(keeps) % KEEP_COUNT,
        buckets=np.zeros(_BUCKET_COUNT, np.uint32),
        pages=np.zeros(SHARD_COUNT * max(1, cache_bytes // (SHARD_COUNT * PAGE_DTYPE.itemsize)), PAGE_DTYPE),
        miss_counts=np.zeros(SHARD_COUNT, np.int64),
    )


@inline
def _get_shard(game: Game) -> int:
    return int(np.int64(generate_bits(np.uint64(game.scores[0]), game.scores[1])) % SHARD_COUNT)


@inline
def _get_page_key(game: Game, has_penalty: bool, page_index: int) -> tuple[int, int]:
    """Pack all that the values of a page depend on into two words."""
    scores_word = (np.int64(game.scores[0]) << 32) + (game.scores[1] if game.players > 1 else game.round)
    farkles = (game.farkles[0] * 4 + game.farkles[1]) * has_penalty
    return scores_word, ((page_index * 16 + farkles) * 2 + game.player) * 2 + 1


@inline
def _encode_page(roll_values: Array, page: Record) -> None:
    for row in range(DICE_COUNT):
        source = roll_values[row + 1, DICE_COUNT - row - 1 :]
        offset, spread = source[0], _TIE_TOLERANCE
        for column in range(PAGE_UNITS):
            distance = abs(source[column] - offset)
            spread = distance if distance > spread else spread
        page.offsets[row], page.scales[row], codes_per_value = offset, spread / _MAX_CODE, _MAX_CODE / spread
        for column in range(PAGE_UNITS):
            page.codes[row, column] = np.int32(np.rint((source[column] - offset) * codes_per_value))


@inline
def _write_move_values(oracle: Oracle, game: Game, move_values: Array) -> None:
    """Write the value of each canonical move. Before a roll, write the state value as that of move 0."""
    tables, values, workspace, shard = oracle.tables[0], oracle.values, oracle.workspace, _get_shard(game)
    for keep in oracle.canonical_keeps[game.roll, : 1 if game.roll == NO_ROLL else KEEP_COUNT]:
        if keep == 0 and game.roll != NO_ROLL:
            break
        total, dice_count = get_turn_total(tables, game, keep), count_dice_left(game.dice_left, KEEP_SIZE[keep])
        if is_move_legal(tables, game, keep + BANK_BIT):
            move_values[keep + BANK_BIT] = compute_bank_value(tables, values, game, total, workspace.games[-1])

        page_index, column = divmod(total // POINT_UNIT - (DICE_COUNT - dice_count), PAGE_UNITS)
        key = _get_page_key(game, tables.farkle_penalty > 0, page_index)
        bucket = np.int64(generate_bits(np.uint64(key[0]), key[1])) % (_BUCKET_COUNT // SHARD_COUNT)
        bucket += shard * (_BUCKET_COUNT // SHARD_COUNT)
        shard_pages = oracle.pages[shard * (len(oracle.pages) // SHARD_COUNT) :]
        page = shard_pages[oracle.buckets[bucket]]
        if (page.key[0], page.key[1]) != key:
            solve_game_turn(oracle.tables, values, workspace, game, page_index * PAGE_UNITS * POINT_UNIT)
            oracle.buckets[bucket] = oracle.miss_counts[shard] % (len(oracle.pages) // SHARD_COUNT)
            oracle.miss_counts[shard] += 1
            page = shard_pages[oracle.buckets[bucket]]
            page.key[0], page.key[1] = key
            _encode_page(workspace.turn.roll_values, page)
        row = dice_count - 1
        move_values[keep] = page.offsets[row] + page.scales[row] * page.codes[row, column]


@inline
def _select_best_move(tables: Tables, keeps: Array, game: Game, move_values: Array) -> int:
    """Return an optimal move among those of `keeps`, or 0 before a roll. Ties go to banking, then to more points."""
    best_value, best_move, best_priority = -np.inf, 0, 0
    for keep in keeps:
        if keep == 0:
            break
        for banks in range(1 + is_move_legal(tables, game, keep + BANK_BIT)):
            move, priority = keep + BANK_BIT * banks, (banks << 40) + get_turn_total(tables, game, keep)
            is_tie = move_values[move] >= best_value - _TIE_TOLERANCE
            if move_values[move] > best_value + _TIE_TOLERANCE or (is_tie and priority > best_priority):
                best_value, best_move, best_priority = move_values[move], move, priority
    return best_move


@inline
def _write_keeps_values(tables: Tables, keeps: Array, game: Game, move_values: Array, out: Array) -> None:
    for keep in keeps:
        if keep == 0:
            break
        out[keep] = move_values[keep]
        if is_move_legal(tables, game, keep + BANK_BIT):
            out[keep + BANK_BIT] = move_values[keep + BANK_BIT]


@inline
def _write_compact_values(tables: Tables, game: Game, move_values: Array, best_move: int, out: Array) -> int:
    """Return an optimal compact action. Under `last_chance`, `best_move` can keep fewer points than any of them."""
    best_action, max_action, max_value = MOVE_TO_COMPACT_ACTION[best_move], COMPACT_BANK_ACTION, -np.inf
    for action in range(COMPACT_ACTION_COUNT):
        move = decode_compact_action(tables, game, action)
        if is_move_legal(tables, game, move):
            out[action] = move_values[move]
            if out[action] > max_value:
                max_action, max_value = action, out[action]
    return int(best_action if out[best_action] >= max_value - _COMPACT_TIE_TOLERANCE else max_action)


@inline
def _canonicalize_move(tables: Tables, game: Game, move: int) -> int:
    is_canonical = tables.keep_units[game.roll, move % KEEP_COUNT] > 0
    return move if is_canonical else canonicalize_action(game, move, _MOVE_COUNT)


@DirectKernel
@batch_kernel
def analyze_games(oracle: Oracle, games: Games, query: Query, thread: int, thread_count: int) -> None:
    """Fill the rows of `query` for the games in one thread's share of the shards."""
    tables, move_values = oracle.tables[0], allocate_on_stack(_MOVE_COUNT, np.float64)
    for index in range(len(games)):
        game = games[index]
        if thread_count > 1 and _get_shard(game) % thread_count != thread:
            continue
        if game.status == OVER:
            value = get_previous_player_value(tables, oracle.values, game)
            move_values[0] = value if game.players == 1 else 1 - value
        else:
            _write_move_values(oracle, game, move_values)
        keeps = oracle.canonical_keeps[game.roll]
        best_move = query.best_actions[index] = _select_best_move(tables, keeps, game, move_values)
        value = query.values[index] = move_values[best_move]

        if len(query.action_values):
            out = query.action_values[index]
            out[:] = np.nan
            if game.status != PLAYING:
                out[0] = value
            elif len(out) == COMPACT_ACTION_COUNT:
                query.best_actions[index] = _write_compact_values(tables, game, move_values, best_move, out)
            else:
                _write_keeps_values(tables, keeps, game, move_values, out)
        if len(query.moves):
            if best_move == 0:
                move_value = value
            elif query.moves[index] == FARKLE_ACTION:
                move_value = compute_farkle_value(tables, oracle.values, game, oracle.workspace.games[-1])
            else:
                move_value = move_values[_canonicalize_move(tables, game, query.moves[index])]
            query.regrets[index] = value - move_value


@batch_kernel
def copy_to_equivalent_moves(tables: Array, games: Games, move_values: Array) -> None:
    """Convert `Query.action_values` of the `keeps` encoding to `Analysis.move_values`."""
    for index in range(len(games)):
        move_values[index, 0] = np.nan
        for move in range(_MOVE_COUNT):
            if is_move_legal(tables[0], games[index], move):
                move_values[index, move] = move_values[index, _canonicalize_move(tables[0], games[index], move)]


@DirectKernel
@batch_kernel
def finish_optimal_turns(oracle: Oracle, games: Games, indices: Array) -> None:
    """Implement `TurnAgent.finish_turns`."""
    tables, move_values = oracle.tables[0], allocate_on_stack(_MOVE_COUNT, np.float64)
    for index in indices:
        game, is_moving = games[index], True
        while is_moving:
            _write_move_values(oracle, game, move_values)
            move = _select_best_move(tables, oracle.canonical_keeps[game.roll], game, move_values)
            is_moving = apply_move_and_roll(tables, game, move)
