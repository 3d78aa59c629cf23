"""Policies stored as lookup tables, so that kernels can play them without calling Python."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from farkle_env._numba import Array, Record, batch_kernel, inline
from farkle_env._utils import FarkleError
from farkle_env.agents.protocol import BatchAgent
from farkle_env.core.actions import COMPACT_BANK_ACTION, decode_compact_action, get_min_units_to_bank
from farkle_env.core.dice import ROLLS
from farkle_env.core.game import DICE_COUNT, FARKLES_FOR_PENALTY, MAX_PLAYERS, POINT_UNIT, Game, Games
from farkle_env.core.positions import Positions
from farkle_env.core.rng import generate_decision_bits, sample_bounded_integer
from farkle_env.core.rules import Rules
from farkle_env.core.tables import BANK_BIT, KEEP_COUNT, Tables, get_tables
from farkle_env.core.transitions import (
    CERTAIN_WIN,
    UNDECIDED,
    classify_bank_outcome,
    get_max_turn_total,
    is_opening,
    is_turn_total_legal,
)

PYTHON_POLICY, RANDOM_POLICY, TABLE_POLICY = range(3)
POLICY_DTYPE = np.dtype(
    [
        ("kind", np.int32),
        ("use_endgame_override", np.bool_),
        ("first_row", np.uint32, (2, FARKLES_FOR_PENALTY)),  # by [is_opening, consecutive farkles]
        ("max_row_offset", np.uint32),
        ("cumulative_probability", np.float64, MAX_PLAYERS),  # of sampling this or an earlier policy, by agent index
    ],
    align=True,
)


@dataclass(frozen=True)
class TablePolicy:
    """A policy in the form that kernels read.

    Attributes:
        header: An array of one `POLICY_DTYPE` record, which indexes `rows`.
        rows: uint8, by [row, roll]: the keep to roll on with, plus `BANK_BIT` if banking is preferred.
    """

    header: Array
    rows: Array

    @classmethod
    def from_kind(cls, kind: int) -> TablePolicy:
        """Create a policy without rows, such as `RANDOM_POLICY`."""
        header = np.zeros(1, POLICY_DTYPE)
        header["kind"] = kind
        return cls(header, np.zeros((0, len(ROLLS)), np.uint8))

    @classmethod
    def build(cls, rules: Rules, keep_size: Array, prefers_bank: Array, use_endgame_override: bool) -> TablePolicy:
        """Build a policy from two arrays that broadcast to [is_opening, consecutive farkles, turn point units, roll].

        Indices past the end of an axis use its last entry.

        Args:
            rules: The rules that the policy plays under.
            keep_size: The number of dice to keep when rolling on.
            prefers_bank: Whether to bank if that is legal.
            use_endgame_override: Whether to always bank a certain win and never a certain loss.

        Returns:
            The policy.

        Raises:
            FarkleError: If a keep size is not legal for its roll.
        """
        keep_size, prefers_bank = (np.array(array, ndmin=4) for array in np.broadcast_arrays(keep_size, prefers_bank))
        points, keeps = get_tables(rules)["best_points"][0], get_tables(rules)["best_keep"][0]
        if keep_size.shape[3:] != (len(ROLLS),) or keep_size.min() < 0 or keep_size.max() > DICE_COUNT:
            raise FarkleError(f"keep_size must be from 0 to {DICE_COUNT} for each of the {len(ROLLS)} rolls.")
        legal_size_bits = ((points[:, 1:] > 0) @ (2 << np.arange(DICE_COUNT))).astype(np.uint8)
        if ((legal_size_bits >> keep_size.astype(np.uint8) & 1 == 0) & (legal_size_bits > 0)).any():
            raise FarkleError("keep_size holds a number of dice that does not score in its roll.")
        opening_count, farkle_count, unit_count, _ = keep_size.shape
        opening, farkles = np.ogrid[:2, :FARKLES_FOR_PENALTY]
        header = cls.from_kind(TABLE_POLICY).header
        case = opening.clip(max=opening_count - 1) * farkle_count + farkles.clip(max=farkle_count - 1)
        header["first_row"], header["max_row_offset"] = case * unit_count, unit_count - 1
        header["use_endgame_override"] = use_endgame_override
        flat_indices = np.arange(0, keeps.size, keeps.shape[1], dtype=np.uint16) + keep_size.astype(np.uint8)
        rows = keeps.take(flat_indices) + prefers_bank.astype(bool) * np.uint8(BANK_BIT)
        return cls(header, np.ascontiguousarray(rows.reshape(-1, len(ROLLS))))


class TableAgent(BatchAgent):
    """An agent defined by a `TablePolicy`, which both `act` and the environment's kernels read."""

    @abstractmethod
    def get_policy(self, rules: Rules) -> TablePolicy:
        """Return the policy for `rules`. This is called often, so cache a table that is slow to build."""

    def act(self, positions: Positions) -> Array:
        """Return the policy's `keeps` action for each state: int64, of shape (n,)."""
        policy = self.get_policy(positions.rules)
        moves = np.empty(len(positions), np.int64)
        _select_table_moves(positions.tables, policy.header, policy.rows, positions.games, moves)
        return moves


class RandomAgent(TableAgent):
    """Samples uniformly from the legal moves."""

    name = "random"

    def get_policy(self, rules: Rules) -> TablePolicy:
        """Return the uniform policy, which needs no table."""
        return TablePolicy.from_kind(RANDOM_POLICY)


@inline
def _sample_legal_move(tables: Tables, game: Game) -> int:
    units, min_units = tables.keep_units[game.roll], get_min_units_to_bank(tables, game)
    legal_count = 0
    for keep in range(KEEP_COUNT):
        legal_count += (units[keep] > 0) + (units[keep] >= min_units)
    remaining = sample_bounded_integer(generate_decision_bits(game), legal_count)
    for keep in range(KEEP_COUNT):
        remaining -= (units[keep] > 0) + (units[keep] >= min_units)
        if remaining < 0:
            return keep + (BANK_BIT if remaining == -1 and units[keep] >= min_units else 0)
    return 0


@inline
def select_table_move(tables: Tables, policy: Record, rows: Array, game: Game) -> int:
    """Return the move of the `POLICY_DTYPE` record `policy` in `game`."""
    if policy.kind == RANDOM_POLICY:
        return _sample_legal_move(tables, game)
    first_row = policy.first_row[int(is_opening(game)), game.farkles[game.player]]
    row_offset = min(np.uint32(game.turn_points) // np.uint32(POINT_UNIT), policy.max_row_offset)
    entry = rows[first_row + row_offset, game.roll]
    total, prefers_bank = get_max_turn_total(tables, game), entry >= BANK_BIT
    if policy.use_endgame_override:
        outcome = classify_bank_outcome(tables, game, total)
        prefers_bank = prefers_bank if outcome == UNDECIDED else outcome == CERTAIN_WIN
    banks = prefers_bank & is_turn_total_legal(tables, game, total, True)
    bank_move, roll_move = decode_compact_action(tables, game, COMPACT_BANK_ACTION), int(entry % KEEP_COUNT)
    return int(roll_move + (bank_move - roll_move) * banks)  # a branch would be mispredicted


@batch_kernel
def _select_table_moves(tables: Array, header: Array, rows: Array, games: Games, moves: Array) -> None:
    for index in range(len(games)):
        moves[index] = select_table_move(tables[0], header[0], rows, games[index])
