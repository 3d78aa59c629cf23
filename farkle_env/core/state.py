"""`State` and `Move`: an immutable Python model of the game, over the compiled transition function."""

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from farkle_env._numba import Array, direct_kernel
from farkle_env._utils import FarkleError, IllegalMoveError, parse_json, validate_format_version, validate_integer
from farkle_env.core import transitions
from farkle_env.core.actions import (
    ACTION_COUNTS,
    FARKLE_ACTION,
    ILLEGAL_MOVE,
    apply_move_or_farkle,
    decode_action,
    encode_move,
    get_action_count,
    write_action_mask,
)
from farkle_env.core.dice import NO_ROLL, OUTCOME_COUNT, ROLL_INDEX, ROLL_MULTIPLICITY, ROLL_SIZE, ROLLS, validate_dice
from farkle_env.core.game import MAX_PLAYERS, PLAYING, STATE_FIELDS, Games, create_struct, load_games, view_game
from farkle_env.core.observation import get_observation_size, write_observation
from farkle_env.core.rules import Rules, RulesLike, load_rules, load_stored_rules
from farkle_env.core.scoring import compute_keep_points
from farkle_env.core.state_validation import build_record
from farkle_env.core.tables import BANK_BIT, get_tables

STATE_FORMAT = 1
_KEEPS_ACTION_COUNT = ACTION_COUNTS["keeps"]
_SCALARS_STRUCT = create_struct(STATE_FIELDS[2:])
_SCORES_STRUCTS, _FARKLES_STRUCTS = (
    [create_struct([name], players) for players in range(MAX_PLAYERS + 1)] for name in STATE_FIELDS[:2]
)


class Move(NamedTuple):
    """A decision: which dice to keep, and whether to bank or roll again.

    Attributes:
        keep: The faces to keep, sorted.
        bank: Whether to bank the turn's points.
    """

    keep: tuple[int, ...]
    bank: bool = False

    def __str__(self) -> str:
        if not self.keep:
            return "pass"
        return f"keep {' '.join(map(str, self.keep))} and {'bank' if self.bank else 'roll'}"


PASS_MOVE = Move((), False)
"""The only move in a terminal state, so that an episode without a decision still has one step."""


class _FarkleMove(Move):
    def __str__(self) -> str:
        return "farkle"

    def __repr__(self) -> str:
        return "FARKLE_MOVE"

    def __reduce__(self) -> str:
        return "FARKLE_MOVE"


FARKLE_MOVE: Move = _FarkleMove(())
"""The move of a `TextAgent` without a usable reply: the turn ends as after a farkle. Test for it with `is`.

It is never one of `State.moves()`, but `State.after` applies it. Its `keeps` action is 0.
"""


@dataclass(frozen=True, init=False)
class State:
    """An immutable, hashable game state with a complete transition model.

    A state is one of three kinds:

    - a decision node, with `dice`: `player` chooses from `moves()`;
    - a chance node, with `dice_left`: `outcomes()` lists the possible rolls;
    - a terminal state, which is `over`.

    Args:
        dice: The current roll, which must not be a farkle. Empty for a chance node or a terminal state.
        scores: The banked points by seat. Its length is the number of players, from 1 to 8.
        player: The seat to move.
        turn_points: The points kept in this turn before the current roll.
        farkles: The consecutive farkles by seat, from 0 to 2. The default is 0 for each.
        round: The number of completed rounds.
        dice_left: At a chance node, the number of dice to roll. The default is 6.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.

    Raises:
        FarkleError: If the arguments do not describe a valid state.
    """

    dice: tuple[int, ...]
    scores: tuple[int, ...]
    player: int
    turn_points: int
    farkles: tuple[int, ...]
    round: int
    dice_left: int
    rules: Rules
    if TYPE_CHECKING:  # attributes, but not fields
        _record: bytearray
        _tables: Array

    def __init__(
        self,
        dice: Iterable[int] = (),
        scores: Sequence[int] = (0, 0),
        player: int = 0,
        turn_points: int = 0,
        farkles: Sequence[int] | None = None,
        round: int = 0,
        dice_left: int | None = None,
        rules: RulesLike = "lite",
    ) -> None:
        rules = load_rules(rules)
        tables = get_tables(rules)
        record = build_record(rules, tables, dice, scores, player, turn_points, farkles, round, dice_left)
        self._set_fields(record, {"rules": rules, "_tables": tables})

    @classmethod
    def from_game(cls, games: Games, rules: Rules, tables: Array) -> State:
        """Create a state from an array of one game record, without validation."""
        return cls.from_record(bytearray(games.tobytes()), rules, tables)

    @classmethod
    def from_record(cls, record: bytearray, rules: Rules, tables: Array) -> State:
        """Create a state from the bytes of a game record, without validation. The state takes ownership of them."""
        state = object.__new__(cls)
        state._set_fields(record, {"rules": rules, "_tables": tables})
        return state

    def _set_fields(self, record: bytearray, attributes: dict[str, Any]) -> None:
        """Write the fields of `record` into `attributes`, which becomes this state's `__dict__`.

        `attributes` has only `rules` and `_tables`, or is a copy of the preceding state's `__dict__`.
        """
        turn_points, round_count, roll, dice_left, player, players, status = _SCALARS_STRUCT.unpack_from(record)
        if player != attributes.get("player") or round_count != attributes["round"]:  # these change only between turns
            attributes["player"], attributes["round"] = player, round_count
            attributes["scores"] = _SCORES_STRUCTS[players].unpack_from(record)
            attributes["farkles"] = _FARKLES_STRUCTS[players].unpack_from(record)
        attributes["dice"], attributes["turn_points"], attributes["_record"] = ROLLS[roll], turn_points, record
        attributes["dice_left"] = dice_left if roll == NO_ROLL and status == PLAYING else 0
        _set_instance_dict(self, attributes)

    def to_games(self) -> Games:
        """Return this state as a new array of one game record."""
        return load_games(self._record)

    @property
    def players(self) -> int:
        """The number of players."""
        return len(self.scores)

    @property
    def over(self) -> bool:
        """Whether the state is terminal."""
        return not (self.dice or self.dice_left)

    def moves(self) -> list[Move]:
        """Return each legal move once: none at a chance node, and only `Move((), False)` in a terminal state."""
        return [_create_move(self.dice, action) for action in self.action_mask().nonzero()[0].tolist()]

    def after(self, move: Move) -> State:
        """Return the afterstate of a move.

        Args:
            move: One of `moves()`, or `FARKLE_MOVE`.

        Returns:
            The chance node before the next roll, or a terminal state.

        Raises:
            IllegalMoveError: If `move` is illegal.
        """
        record, state = self._record.copy(), object.__new__(State)
        if not _apply_action.call(self._tables, record, self._find_action(move), move is FARKLE_MOVE):
            raise self._create_illegal_move_error(move)
        state._set_fields(record, self.__dict__.copy())
        return state

    def outcomes(self) -> list[tuple[tuple[int, ...], float]]:
        """Return each (sorted roll, probability) of a chance node, or an empty list for other states."""
        return list(_compute_outcomes(self.dice_left))

    def after_roll(self, dice: Iterable[int]) -> State:
        """Return the successor of a chance node.

        Args:
            dice: The `dice_left` faces rolled, in any order.

        Returns:
            A decision node; after a farkle, the next turn's chance node or a terminal state.

        Raises:
            FarkleError: If the number of dice differs from `dice_left`.
        """
        faces = validate_dice(dice, "dice")
        if not faces or len(faces) != self.dice_left:
            raise FarkleError(f"{len(faces)} dice were given, but {self.dice_left} are to be rolled in {self}.")
        record, state = self._record.copy(), object.__new__(State)
        _apply_roll.call(self._tables, record, ROLL_INDEX[faces])
        state._set_fields(record, self.__dict__.copy())
        return state

    def win_shares(self) -> tuple[float, ...]:
        """Return each seat's fraction of the win: 1 for a sole winner, and 1/k for each of k tied winners.

        Raises:
            FarkleError: If the state is not terminal.
        """
        if not self.over:
            raise FarkleError("the game is not over, so it has no result yet. Check `state.over` first.")
        return tuple(_compute_win_share.call(self._tables, self._record, seat) for seat in range(self.players))

    def observation(self, seat: int | None = None) -> Array:
        """Return the environment's observation of this state.

        Args:
            seat: The observer. The default is the current player.

        Returns:
            A float32 vector, whose entries `observation_names` lists.
        """
        observer = self.player if seat is None else validate_integer("seat", seat, 0, self.players - 1)
        observation = np.empty(get_observation_size(self.players), np.float32)
        _write_observation.call(self._tables, self._record, observer, observation)
        return observation

    def action_mask(self, actions: str = "keeps") -> Array:
        """Return the legal action mask.

        Args:
            actions: The action encoding, `"keeps"` or `"compact"`.

        Returns:
            An int8 array of shape (128,) or (7,), with 1 for each legal action.
        """
        mask = np.empty(get_action_count(actions), np.int8)
        _write_action_mask.call(self._tables, self._record, mask)
        return mask

    def move_of(self, action: int, actions: str = "keeps") -> Move:
        """Decode an action.

        Args:
            action: A legal action.
            actions: Its encoding, `"keeps"` or `"compact"`.

        Returns:
            The move that it plays.

        Raises:
            IllegalMoveError: If `action` is illegal.
        """
        count = get_action_count(actions)
        move = _decode_action.call(self._tables, self._record, validate_integer("action", action, 0, count - 1), count)
        if move == ILLEGAL_MOVE:
            raise IllegalMoveError(f"action {action} is not legal in {self}.")
        return _create_move(self.dice, move)

    def action_of(self, move: Move, actions: str = "keeps") -> int:
        """Encode a move.

        Args:
            move: A legal move.
            actions: The action encoding, `"keeps"` or `"compact"`.

        Returns:
            The action that plays it.

        Raises:
            IllegalMoveError: If `move` is illegal. The message gives the reason.
            FarkleError: If the compact encoding has no action for `move`.
        """
        if move is FARKLE_MOVE and self.dice and actions == "keeps":
            return FARKLE_ACTION
        action = self._find_action(move)
        if _decode_action.call(self._tables, self._record, action, _KEEPS_ACTION_COUNT) == ILLEGAL_MOVE:
            raise self._create_illegal_move_error(move)
        if actions != "keeps":
            action = _encode_move.call(self._tables, self._record, action, get_action_count(actions))
            if action == ILLEGAL_MOVE:
                raise FarkleError(f"no compact action stands for '{move}'. Use actions='keeps'.")
        return action

    def _find_action(self, move: Move) -> int:
        """Return the `keeps` action of `move`, which may be illegal, or `ILLEGAL_MOVE` if the roll lacks its dice."""
        if not isinstance(move, Move):
            raise IllegalMoveError(f"a move must be a Move(keep, bank), not {type(move).__name__}.")
        bits = _encode_keep(self.dice, validate_dice(move.keep, "keep"))
        if bits is None:
            return ILLEGAL_MOVE
        return bits + BANK_BIT if move.bank else bits

    def _create_illegal_move_error(self, move: Move) -> IllegalMoveError:
        return IllegalMoveError(f"cannot {move}: {self._explain_illegal_keep(validate_dice(move.keep, 'keep'))}.")

    def _explain_illegal_keep(self, keep: tuple[int, ...]) -> str:
        points = compute_keep_points(self.rules).get(keep)
        if not self.dice:
            return "the game is over" if self.over else "the dice have not been rolled"
        if _encode_keep(self.dice, keep) is None:
            return f"the roll is {' '.join(map(str, self.dice))}"
        if points is None:
            return "every die set aside must score" if keep else "at least one die must be set aside"
        min_bank = _get_min_bank.call(self._tables, self._record)
        return f"banking needs {min_bank:,} in this turn, and that makes {self.turn_points + points:,}"

    def to_text(self) -> str:
        """Describe the state in plain English for the current player, with `moves()` numbered from 1."""
        from farkle_env.core.descriptions import describe_state  # it imports this module

        return describe_state(self)

    def parse_move(self, text: str, *, numbered: bool = True) -> Move:
        """Read a move from typed input, or from the end of a language model's reply.

        It accepts `keep 1 5 and bank`, `move 3` (numbered as in `to_text`), and the short forms `1 5`, `15b`, `bank`
        and `all`. A bare number that could be either a move number or faces of the roll is ambiguous.

        Args:
            text: The input. Only its last 1,000 characters are read.
            numbered: Whether its author has seen the numbered moves. If not, digits are always faces.

        Returns:
            One of `moves()`.

        Raises:
            FarkleError: If the move is missing, ambiguous or illegal, or the state has no roll. The message gives the
                cause.
        """
        from farkle_env.core.move_parser import parse_move  # it imports this module

        if not isinstance(text, str):
            raise FarkleError(f"text must be a str, not {type(text).__name__}.")
        if not self.dice:
            raise FarkleError(f"there is no move to parse: {self._explain_illegal_keep(())}.")
        return parse_move(self, text, numbered)

    def to_dict(self) -> dict[str, Any]:
        """Return the state as a JSON-serializable dict, with a format version."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {"format": STATE_FORMAT, **fields, "rules": self.rules.to_spec()}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> State:
        """Invert `to_dict`.

        Raises:
            FarkleError: If the format version, the keys or the values are invalid.
        """
        if not isinstance(data, dict):
            raise FarkleError(f"a serialized state must be a dict, not {type(data).__name__}.")
        validate_format_version("the state", data.get("format", STATE_FORMAT), STATE_FORMAT)
        if mismatched_keys := data.keys() ^ {"format", *cls.__dataclass_fields__}:
            key = min(mismatched_keys, key=str)
            raise FarkleError(
                f"the key {key!r:.80} is {'unknown' if key in data else 'missing'}. "
                f"A state has the keys format, {', '.join(cls.__dataclass_fields__)}."
            )
        rules = load_stored_rules(data["rules"])
        return cls(**{name: data[name] for name in cls.__dataclass_fields__ if name != "rules"}, rules=rules)

    def to_json(self) -> str:
        """Serialize the state, including its rules, as one line of JSON."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str | bytes) -> State:
        """Invert `to_json`.

        Raises:
            FarkleError: If `text` is not the JSON of a valid state.
        """
        return cls.from_dict(parse_json(text))

    def __reduce__(self) -> tuple[Any, ...]:
        return State, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __copy__(self) -> State:
        return self

    def __deepcopy__(self, memo: object) -> State:
        return self


_set_instance_dict = vars(State)["__dict__"].__set__  # bypasses the frozen `__setattr__`


def concatenate_states(states: Iterable[State]) -> Games:
    """Return the game records of `states` as a new array."""
    return load_games(b"".join([state._record for state in states]))


def decode_move(state: State, action: int) -> Move:
    """Return the move for a validated `keeps` action of a decision node, which may be `FARKLE_ACTION`."""
    return FARKLE_MOVE if action == FARKLE_ACTION else state.move_of(action)


@functools.cache
def _create_move(dice: tuple[int, ...], action: int) -> Move:
    return Move(tuple(face for index, face in enumerate(dice) if action >> index & 1), action >= BANK_BIT)


@functools.lru_cache(maxsize=16_384)
def _encode_keep(dice: tuple[int, ...], keep: tuple[int, ...]) -> int | None:
    """Return the bit mask of the leftmost dice that show `keep`, or None if the roll lacks them."""
    bits, unmatched = 0, list(keep)
    for index, face in enumerate(dice):
        if face in unmatched:
            unmatched.remove(face)
            bits |= 1 << index
    return None if unmatched else bits


@functools.cache
def _compute_outcomes(dice_count: int) -> tuple[tuple[tuple[int, ...], float], ...]:
    rolls = np.flatnonzero((dice_count == ROLL_SIZE) & (ROLL_MULTIPLICITY > 0))
    return tuple((ROLLS[roll], float(ROLL_MULTIPLICITY[roll] / OUTCOME_COUNT[dice_count])) for roll in rolls)


# These single-game entry points avoid the dispatch and array overhead of the batch kernels in `positions`.
@direct_kernel
def _get_min_bank(tables: Array, record: bytearray) -> int:
    return transitions.get_min_bank(tables[0], view_game(record))


@direct_kernel
def _apply_action(tables: Array, record: bytearray, action: int, is_farkle: bool) -> bool:
    """Apply a `keeps` action, and return whether it is legal. With `is_farkle`, `FARKLE_ACTION` is legal for a roll."""
    game = view_game(record)
    is_legal = decode_action(tables[0], game, action, _KEEPS_ACTION_COUNT) != ILLEGAL_MOVE
    if game.roll != NO_ROLL and (is_legal or is_farkle):
        apply_move_or_farkle(tables[0], game, action)
        return True
    return is_legal


@direct_kernel
def _apply_roll(tables: Array, record: bytearray, roll: int) -> None:
    transitions.apply_roll(tables[0], view_game(record), roll)


@direct_kernel
def _compute_win_share(tables: Array, record: bytearray, seat: int) -> float:
    return transitions.compute_win_share(tables[0], view_game(record), seat)


@direct_kernel
def _decode_action(tables: Array, record: bytearray, action: int, action_count: int) -> int:
    return decode_action(tables[0], view_game(record), action, action_count)


@direct_kernel
def _encode_move(tables: Array, record: bytearray, move: int, action_count: int) -> int:
    return encode_move(tables[0], view_game(record), move, action_count)


@direct_kernel
def _write_action_mask(tables: Array, record: bytearray, mask: Array) -> None:
    write_action_mask(tables[0], view_game(record), mask)


@direct_kernel
def _write_observation(tables: Array, record: bytearray, seat: int, observation: Array) -> None:
    write_observation(tables[0], view_game(record), seat, observation)
