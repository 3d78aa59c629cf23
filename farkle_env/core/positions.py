"""`Positions`: a batch of states, stored as an array of game records."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from farkle_env._numba import Array, batch_kernel
from farkle_env._utils import FarkleError, IllegalMoveError
from farkle_env.core.actions import ILLEGAL_MOVE, decode_action, encode_move, get_action_count, write_action_mask
from farkle_env.core.game import GAME_DTYPE, Games
from farkle_env.core.observation import get_observation_size, read_observation, write_observation
from farkle_env.core.rng import sample_decision_uniform
from farkle_env.core.rules import Rules
from farkle_env.core.state import State, concatenate_states
from farkle_env.core.tables import get_tables
from farkle_env.core.transitions import compute_win_share


class Positions:
    """A batch of n states with the same rules and player count: the input of `BatchAgent.act`.

    Its methods are the batched versions of those of `State`. It holds copies, which do not reveal future rolls.

    Attributes:
        games: The game records, a structured array of shape (n,).
        rules: The rules of every state.
        players: The number of players.
        tables: The lookup tables of `rules`, for kernels.
    """

    def __init__(self, games: Games, rules: Rules, players: int, tables: Array) -> None:
        self.games = games
        self.rules = rules
        self.players = players
        self.tables = tables

    @classmethod
    def of(cls, states: Iterable[State], rng: np.random.Generator | None = None) -> Positions:
        """Create a batch from states.

        Args:
            states: One or more states.
            rng: The source of randomness for stochastic agents. The default is unseeded.

        Returns:
            The batch, in the order of `states`.

        Raises:
            FarkleError: If `states` is empty, or mixes rules or player counts.
        """
        states = list(states)
        if not states or not all(isinstance(state, State) for state in states):
            raise FarkleError("states must be a list of one State or more.")
        rules, players = states[0].rules, states[0].players
        if any((len(state.scores), state.rules) != (players, rules) for state in states):
            raise FarkleError("the states of a batch must have the same rules and number of players.")
        games = concatenate_states(states)
        games["index"], games["decision_count"], games["dice_key"] = np.arange(len(games)), 0, 0
        if rng is None:  # seeding a generator would take most of the time for one state
            games["policy_key"] = np.frombuffer(os.urandom(8 * len(games)), np.uint64)
        else:
            games["policy_key"] = np.random.default_rng(rng).integers(2**64, size=len(games), dtype=np.uint64)
        return cls(games, rules, players, get_tables(rules))

    @classmethod
    def from_observations(cls, observations: Any, rules: Rules, players: int) -> Positions:
        """Reconstruct the states from the current players' observations.

        Args:
            observations: An array of shape (n, observation size).
            rules: The rules under which they were observed.
            players: The number of players.

        Returns:
            The batch. Multiplayer observations do not encode the round, so it is 0.

        Raises:
            FarkleError: If the shape of `observations` does not match `players`.
        """
        observations = np.ascontiguousarray(observations, np.float32)
        if observations.ndim != 2 or observations.shape[1] != get_observation_size(players):
            raise FarkleError(
                f"observations for {players} player(s) must have shape (n, {get_observation_size(players)}), "
                f"not {observations.shape}."
            )
        games, tables = np.zeros(len(observations), GAME_DTYPE), get_tables(rules)
        _read_observations(tables, observations, players, games)
        return cls(games, rules, players, tables)

    def __len__(self) -> int:
        return len(self.games)

    def take(self, indices: Array) -> Positions:
        """Return a copy of the states at the integer array `indices`, as a new batch."""
        return Positions(self.games.take(indices), self.rules, self.players, self.tables)

    def state(self, index: int) -> State:
        """Return the `State` at `index`."""
        return State.from_record(bytearray(self.games[index].tobytes()), self.rules, self.tables)

    def states(self) -> list[State]:
        """Return the batch as a list of `State`."""
        content, size = bytearray(self.games.tobytes()), GAME_DTYPE.itemsize
        records = (content[start : start + size] for start in range(0, len(content), size))
        return [State.from_record(record, self.rules, self.tables) for record in records]

    def observations(self) -> Array:
        """Return the current players' observations: float32, of shape (n, observation size)."""
        observations = np.empty((len(self), get_observation_size(self.players)), np.float32)
        _write_observations(self.tables, self.games, observations)
        return observations

    def action_masks(self, actions: str = "keeps") -> Array:
        """Return the legal action masks in the encoding `actions`: int8, of shape (n, 128) or (n, 7)."""
        masks = np.empty((len(self), get_action_count(actions)), np.int8)
        _write_action_masks(self.tables, self.games, masks)
        return masks

    def win_shares(self) -> Array:
        """Return each seat's fraction of the win in finished games: float64, of shape (n, players)."""
        shares = np.empty((len(self), self.players))
        _write_win_shares(self.tables, self.games, shares)
        return shares

    def sample_uniforms(self) -> Array:
        """Return a float64 in [0, 1) for each state, determined by its game's seed and decision count."""
        uniforms = np.empty(len(self))
        _write_uniforms(self.games, uniforms)
        return uniforms

    def create_generators(self) -> list[np.random.Generator]:
        """Return a generator for each state, seeded by its game's seed and decision count."""
        return [np.random.default_rng(int(uniform * 2**53)) for uniform in self.sample_uniforms()]

    def decode_actions(self, actions: Any, encoding: str, agent_name: str) -> Array:
        """Validate an agent's actions, and convert them to moves.

        Args:
            actions: Integers, of shape (n,).
            encoding: Their encoding, `"keeps"` or `"compact"`.
            agent_name: The name for error messages.

        Returns:
            The equivalent `keeps` actions: int64, of shape (n,).

        Raises:
            IllegalMoveError: If the shape or dtype of `actions` is wrong, or an action is illegal.
        """
        actions = np.asarray(actions)
        if actions.shape != (len(self),) or actions.dtype.kind not in "iu":
            raise IllegalMoveError(
                f"{agent_name}: expected integer actions of shape ({len(self)},), got dtype={actions.dtype}, "
                f"shape={actions.shape}; first state: {self.state(0)}."
            )
        moves: Array = actions.astype(np.int64)
        index = _decode_actions(self.tables, self.games, moves, get_action_count(encoding))
        if index < len(self):
            raise IllegalMoveError(
                f"{agent_name} played the illegal {encoding} action {actions[index]} in {self.state(index)}."
            )
        return moves

    def encode_moves(self, moves: Array, encoding: str) -> Array:
        """Convert validated `keeps` actions of shape (n,) to the canonical actions of `encoding`."""
        actions: Array = moves.astype(np.int64)
        index = _encode_moves(self.tables, self.games, actions, get_action_count(encoding))
        if index < len(self):
            raise FarkleError(
                f"no {encoding} action stands for the keeps action {moves[index]} in {self.state(index)}."
            )
        return actions


@batch_kernel
def _write_observations(tables: Array, games: Games, observations: Array) -> None:
    for index in range(len(games)):
        write_observation(tables[0], games[index], games[index].player, observations[index])


@batch_kernel
def _read_observations(tables: Array, observations: Array, players: int, games: Games) -> None:
    for index in range(len(games)):
        games[index].players, games[index].index = players, index
        read_observation(tables[0], observations[index], games[index])


@batch_kernel
def _write_action_masks(tables: Array, games: Games, masks: Array) -> None:
    for index in range(len(games)):
        write_action_mask(tables[0], games[index], masks[index])


@batch_kernel
def _write_win_shares(tables: Array, games: Games, shares: Array) -> None:
    for index in range(len(games)):
        for seat in range(shares.shape[1]):
            shares[index, seat] = compute_win_share(tables[0], games[index], seat)


@batch_kernel
def _write_uniforms(games: Games, uniforms: Array) -> None:
    for index in range(len(games)):
        uniforms[index] = sample_decision_uniform(games[index])


@batch_kernel
def _decode_actions(tables: Array, games: Games, moves: Array, action_count: int) -> int:
    """Decode in place, and return the index of the first illegal action, or the batch size."""
    for index in range(len(games)):
        moves[index] = decode_action(tables[0], games[index], moves[index], action_count)
        if moves[index] == ILLEGAL_MOVE:
            return index
    return len(games)


@batch_kernel
def _encode_moves(tables: Array, games: Games, actions: Array, action_count: int) -> int:
    """Encode in place, and return the index of the first move without an action, or the batch size."""
    for index in range(len(games)):
        actions[index] = encode_move(tables[0], games[index], actions[index], action_count)
        if actions[index] == ILLEGAL_MOVE:
            return index
    return len(games)
