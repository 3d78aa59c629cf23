"""A scripted opponent's turn, as a probability distribution over the points that it banks.

The distributions come from the policy code that the engine runs. Column 0 of a distribution is the farkle.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from farkle_env._numba import Array, batch_kernel, inline
from farkle_env.agents.table_policy import RANDOM_POLICY, TablePolicy, select_table_move
from farkle_env.core.actions import ACTION_COUNTS, write_action_mask
from farkle_env.core.dice import NO_ROLL, OUTCOME_COUNT, ROLL_MULTIPLICITY, ROLL_SIZE
from farkle_env.core.game import DICE_COUNT, GAME_DTYPE, POINT_UNIT, Game, Games
from farkle_env.core.rules import Rules
from farkle_env.core.tables import BANK_BIT, KEEP_COUNT, KEEP_SIZE, Tables, get_tables
from farkle_env.core.transitions import (
    classify_bank_outcome,
    count_dice_left,
    get_min_bank,
    get_turn_total,
    is_opening,
)
from farkle_env.solver.turn import compute_keep_rows, compute_reach_probabilities, get_row
from farkle_env.solver.values import (
    ValueTable,
    compute_bank_value,
    compute_farkle_value,
    get_state_index,
    list_last_turns,
)

_CANNOT_BANK = -1


class OpponentModel(NamedTuple):
    """The data that a sweep needs to back up a scripted opponent's turns.

    Attributes:
        distributions: The probability of banking each total, by [distribution, point units].
        distribution_indices: By the opponent's [seat, farkles, score], while both scores are below the target.
        responder_values: The values of the states in which the best response is to move.
    """

    distributions: Array
    distribution_indices: Array
    responder_values: ValueTable


def hash_policy(policy: TablePolicy) -> str:
    """Return a digest of everything that determines the moves of `policy`."""
    fields = [policy.header[name] for name in ("kind", "use_endgame_override", "first_row", "max_row_offset")]
    return hashlib.sha256(b"".join(array.tobytes() for array in (*fields, policy.rows))).hexdigest()


def depends_on_farkles(policy: TablePolicy) -> bool:
    """Return whether the moves of `policy` depend on its count of consecutive farkles."""
    header = policy.header[0]
    return any(
        len({policy.rows[first : first + header["max_row_offset"] + 1].tobytes() for first in first_rows}) > 1
        for first_rows in header["first_row"]
    )


def create_opponent_model(rules: Rules, policy: TablePolicy, responder_values: ValueTable) -> OpponentModel:
    """Compute the distribution of every turn that starts with both scores below the target."""
    _, farkle_states, _, score_count, _ = responder_values.starts.shape
    seats, farkles, scores = np.indices((2, farkle_states, score_count)).reshape(3, -1)
    games = np.zeros(len(seats), GAME_DTYPE)
    games["players"], games["player"], games["farkles"] = 2, seats, farkles[:, None]
    # A table policy ignores the other player's score until that reaches the target.
    games["scores"][np.arange(len(games)), seats] = rules.score_floor + POINT_UNIT * scores
    distributions, indices = _compute_distributions(rules, policy, games)
    return OpponentModel(distributions, indices.reshape(2, farkle_states, score_count), responder_values)


def evaluate_last_turns(rules: Rules, policy: TablePolicy, responder_values: ValueTable) -> Array:
    """Return `ValueTable.last_turn` for the states in which `policy` is to move."""
    farkle_states, (_, _, horizon) = responder_values.starts.shape[1], responder_values.last_turn.shape
    last_turn = np.zeros((farkle_states, 2, horizon))
    if rules.ending != "immediate":
        games, table_indices = list_last_turns(rules, last_turn.shape)
        win_shares, scratch = np.empty(len(games)), np.zeros(1, GAME_DTYPE)
        distributions, indices = _compute_distributions(rules, policy, games)
        _evaluate_turns(get_tables(rules), responder_values, games, distributions, indices, scratch, win_shares)
        last_turn[table_indices] = win_shares
    return last_turn


def _compute_distributions(rules: Rules, policy: TablePolicy, games: Games) -> tuple[Array, Array]:
    """Return the distinct distributions of the turns that start in `games`, and the index of each game's."""
    tables, horizon = get_tables(rules), len(compute_reach_probabilities(rules))
    unit_count = horizon + int(tables["keep_units"].max())
    signatures = np.empty((len(games), unit_count), np.int32)
    _write_signatures(tables, policy.header, games, signatures)
    representatives, indices = _group_equal_rows(signatures)
    rolls, roll_probabilities = _group_scoring_rolls(rules, policy)
    distributions, mask = np.zeros((len(representatives), unit_count)), np.empty(ACTION_COUNTS["keeps"], np.int8)
    for game_index, distribution in zip(representatives, distributions, strict=True):
        reach = np.zeros(unit_count * DICE_COUNT)
        game = games.take([game_index])
        _propagate_turn(
            tables, policy.header, policy.rows, rolls, roll_probabilities, horizon, game, mask, reach, distribution
        )
    distributions[:, 0] = 1 - distributions.sum(axis=1)
    return distributions, indices


def _group_equal_rows(rows: Array) -> tuple[Array, Array]:
    """Return the first row index of each group of equal rows, and the group index of each row."""
    first_indices: dict[bytes, int] = {}  # `np.unique(axis=0)` is slow on wide rows
    return np.unique([first_indices.setdefault(row.tobytes(), i) for i, row in enumerate(rows)], return_inverse=True)


def _group_scoring_rolls(rules: Rules, policy: TablePolicy) -> tuple[Array, Array]:
    """Return one roll of each class that `policy` plays identically, and the probability of the class."""
    rolls = np.flatnonzero(get_tables(rules)["max_points"][0, :NO_ROLL])
    keep_rows, entries = compute_keep_rows(rules, all_keeps=True)[rolls], policy.rows.T[rolls]
    chosen_rows = np.take_along_axis(keep_rows, entries % KEEP_COUNT, axis=1)
    features = np.column_stack([ROLL_SIZE[rolls], np.sort(keep_rows), chosen_rows, entries >= BANK_BIT])
    representatives, indices = _group_equal_rows(features)
    probabilities = ROLL_MULTIPLICITY[rolls] / np.take(OUTCOME_COUNT, ROLL_SIZE[rolls])
    return rolls[representatives], np.bincount(indices, probabilities)


@batch_kernel
def _write_signatures(tables: Array, header: Array, games: Games, signatures: Array) -> None:
    """Write all that the policy reads from each turn-start state: its first row, and the outcome of each bank."""
    for index in range(len(games)):
        game, signature = games[index], signatures[index]
        signature[0] = header[0].first_row[int(is_opening(game)), game.farkles[game.player]]
        for units in range(1, len(signature)):
            points = units * POINT_UNIT
            outcome = classify_bank_outcome(tables[0], game, points) if header[0].use_endgame_override else 0
            signature[units] = outcome if points >= get_min_bank(tables[0], game) else _CANNOT_BANK


@inline
def _add_move(tables: Tables, game: Game, move: int, probability: float, reach: Array, distribution: Array) -> None:
    units = get_turn_total(tables, game, move) // POINT_UNIT
    if move >= BANK_BIT:
        distribution[units] += probability
    else:
        reach[get_row(units, count_dice_left(ROLL_SIZE[game.roll], KEEP_SIZE[move]))] += probability


@inline
def _add_uniform_moves(
    tables: Tables, game: Game, probability: float, mask: Array, reach: Array, distribution: Array
) -> None:
    write_action_mask(tables, game, mask)
    move_probability = probability / mask.sum()
    for move in range(len(mask)):
        if mask[move]:
            _add_move(tables, game, move, move_probability, reach, distribution)


@batch_kernel
def _propagate_turn(
    tables: Array,
    header: Array,
    rows: Array,
    rolls: Array,
    roll_probabilities: Array,
    horizon: int,
    games: Games,
    mask: Array,
    reach: Array,
    distribution: Array,
) -> None:
    """Add the bank probabilities of the turn of `games[0]` to `distribution`. `reach` is indexed by `get_row`."""
    game, policy = games[0], header[0]
    reach[get_row(0, DICE_COUNT)] = 1.0
    for units in range(horizon):
        game.turn_points = units * POINT_UNIT
        for index in range(len(rolls)):
            game.roll = rolls[index]
            probability = reach[get_row(units, ROLL_SIZE[game.roll])] * roll_probabilities[index]
            if probability == 0:
                continue
            if policy.kind == RANDOM_POLICY:
                _add_uniform_moves(tables[0], game, probability, mask, reach, distribution)
            else:
                move = select_table_move(tables[0], policy, rows, game)
                _add_move(tables[0], game, move, probability, reach, distribution)


@inline
def _compute_expected_value(
    tables: Tables, values: ValueTable, game: Game, distribution: Array, truncation_error: float, scratch: Game
) -> float:
    value, expected_value, remaining = compute_farkle_value(tables, values, game, scratch), 0.0, 1.0
    for units in range(len(distribution)):
        if distribution[units] > 0:
            value = compute_bank_value(tables, values, game, units * POINT_UNIT, scratch) if units else value
            expected_value, remaining = expected_value + distribution[units] * value, remaining - distribution[units]
            if remaining <= truncation_error:
                break
    return expected_value + remaining * value


@batch_kernel
def _evaluate_turns(
    tables: Array, values: ValueTable, games: Games, distributions: Array, indices: Array, scratch: Games, out: Array
) -> None:
    for index in range(len(games)):
        distribution = distributions[indices[index]]
        out[index] = _compute_expected_value(tables[0], values, games[index], distribution, 0.0, scratch[0])


@inline
def evaluate_opponent_turn(
    tables: Tables, opponent: OpponentModel, game: Game, truncation_error: float, scratch: Game
) -> float:
    """Return the opponent's win share at the start of its turn in `game`. `scratch` is overwritten."""
    values = opponent.responder_values
    seat, farkles, _, score, _ = get_state_index(tables, values, game)
    distribution = opponent.distributions[opponent.distribution_indices[seat, farkles, score]]
    return _compute_expected_value(tables, values, game, distribution, truncation_error, scratch)
