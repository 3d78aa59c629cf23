"""Steps a batch of games, and queries Python for the moves and rolls that the kernels cannot produce."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from farkle_env._numba import Array
from farkle_env._utils import FarkleError, validate_choice, validate_integer
from farkle_env.agents.protocol import BatchAgent, BatchPolicyAdapter, TurnAgent, call_agent, decode_agent_actions
from farkle_env.agents.replies import ReplyCallback
from farkle_env.core.actions import get_action_count
from farkle_env.core.dice import NO_ROLL, ROLL_INDEX, validate_dice
from farkle_env.core.game import (
    EPISODE_DONE,
    EXTERNAL_AGENT,
    EXTERNAL_ROLL,
    GAME_DTYPE,
    copy_games,
)
from farkle_env.core.observation import get_observation_size
from farkle_env.core.positions import Positions
from farkle_env.core.rng import derive_key
from farkle_env.core.rules import RulesLike, load_rules
from farkle_env.core.state import State, concatenate_states
from farkle_env.core.tables import get_tables
from farkle_env.engine import kernels
from farkle_env.engine.lineup import Lineup
from farkle_env.engine.start_states import LISTED_START, START_MODES

MAX_GAMES = 16_777_216

type Callback = Callable[[Positions, Array], None]
"""Receives states and the moves or rolls about to be applied to them. `games["index"]` identifies each game."""


class Engine:
    """A batch of games under the same rules, each with its own random streams.

    Callbacks make play slower, and do not change its results.

    Args:
        rules: The rules of every game.
        agent_specs: The agents, as for `Lineup`.
        game_count: The batch size.
        seat: The seat of agent index 0, or None to sample it for each game.
        move_callback: Receives the moves of every agent except the external one.
        roll_callback: Receives every roll.
        reply_callback: Receives the replies of a text agent, before its moves.

    Attributes:
        games: The game records, a structured array of shape (game_count,).
        all_indices: The index of every game, for the methods that take `indices`.
    """

    def __init__(
        self,
        rules: RulesLike,
        agent_specs: Sequence[Any],
        game_count: int = 1,
        seat: int | None = None,
        move_callback: Callback | None = None,
        roll_callback: Callback | None = None,
        reply_callback: ReplyCallback | None = None,
    ) -> None:
        self.rules = load_rules(rules)
        self.tables = get_tables(self.rules)
        self.games = np.zeros(validate_integer("the number of games", game_count, 1, MAX_GAMES), GAME_DTYPE)
        self.lineup = Lineup(self.rules, agent_specs, queries_all=move_callback is not None)
        self.players = self.lineup.players
        self.seat = kernels.RANDOM_SEAT if seat is None else validate_integer("seat", seat, 0, self.players - 1)
        self.all_indices = np.arange(game_count)
        self._move_callback, self._roll_callback = move_callback, roll_callback
        self._reply_callback = reply_callback
        self.set_start_states("opening")
        self.scripted_rolls: dict[int, deque[tuple[int, ...]]] = {}
        self.games["players"], self.games["index"] = self.players, self.all_indices
        self.games["roll"], self.games["episode_status"] = NO_ROLL, EPISODE_DONE
        self.games["waiting_for"] = self.games["agent_ids"] = EXTERNAL_AGENT
        self.games["uses_external_rolls"] = roll_callback is not None
        self.games["dice_key"] = np.random.default_rng().integers(2**64, size=game_count, dtype=np.uint64)

    def set_start_states(self, start_states: Any) -> None:
        """Set the distribution of all later resets: `"opening"`, `"random"`, or states or their dicts."""
        if isinstance(start_states, str) or not isinstance(start_states, State | Sequence):
            try:
                name = validate_choice("start_states", start_states, START_MODES)
            except FarkleError as error:
                raise FarkleError(f"{error} Or pass a list of State.") from None
            self.start_states: str | tuple[State, ...] = name
            self.start_mode, self.start_games = START_MODES[name], np.zeros(0, GAME_DTYPE)
            return
        states = tuple(
            self.validate_state(State.from_dict(state) if isinstance(state, dict) else state)
            for state in ([start_states] if isinstance(start_states, State) else start_states)
        )
        if not states or any(state.over for state in states):
            raise FarkleError("start_states must contain at least one State, and no terminal state.")
        self.start_states, self.start_mode = states, LISTED_START
        self.start_games = concatenate_states(states)

    def seed(self, indices: Array, seeds: Iterable[int] | Array) -> None:
        """Restart the random streams of the games `indices`, effective from their next reset."""
        is_keys = isinstance(seeds, np.ndarray) and seeds.dtype == np.uint64
        self.games["dice_key"][indices] = seeds if is_keys else np.fromiter(map(derive_key, seeds), np.uint64)

    def reseed(self, game_slice: slice, generator: np.random.Generator) -> None:
        """Draw new random streams from `generator` for the games in `game_slice`, effective from the next roll."""
        if not isinstance(generator, np.random.Generator):
            raise FarkleError(f"np_random must be a numpy.random.Generator, got {type(generator).__name__}.")
        games = self.games[game_slice]
        games["dice_key"] = generator.integers(2**64, size=len(games), dtype=np.uint64)
        kernels.fork_keys(games)

    def reset(self, indices: Array, seat: int | None = None) -> None:
        """Reset the games `indices`, with agent index 0 in `seat` if it is given. `advance` makes the first roll."""
        if self.lineup.pool_indices:
            self.lineup.apply_pool_changes(self.games)
        seat = self.seat if seat is None else seat
        kernels.reset_games(
            self.tables, self.lineup.policies, self.games, indices, seat, self.start_mode, self.start_games
        )

    def validate_state(self, state: object) -> State:
        """Return `state` if it is a `State` with this engine's rules and player count, or raise a `FarkleError`."""
        if not isinstance(state, State):
            raise FarkleError(f"a start state must be a farkle_env.State, got {type(state).__name__}.")
        if state.players != self.players:
            raise FarkleError(f"the state has {state.players} scores, but the game has {self.players} players.")
        if state.rules is not self.rules and state.rules != self.rules:  # comparing all fields is slow
            raise FarkleError(f"the state has the rules {state.rules}, expected {self.rules}. Pass State(rules=...).")
        return state

    def reset_to_states(self, indices: Array, states: Sequence[State]) -> None:
        """Reset the games `indices` to validated `states`. Unless the seat is fixed, agent index 0 moves first."""
        if self.lineup.pool_indices:
            self.lineup.apply_pool_changes(self.games)
        sources = concatenate_states(states)
        kernels.reset_games_to_states(self.tables, self.lineup.policies, self.games, indices, self.seat, sources)

    def set_scripted_rolls(self, index: int, rolls: Iterable[Iterable[int]]) -> None:
        """Script the next rolls of one game, for all of its players. Its random stream resumes after them."""
        if not isinstance(rolls, Iterable):
            raise FarkleError("dice must be a list of rolls, such as [(1, 1, 2, 3, 4, 6), (5, 2, 2, 3)].")
        queue = deque(validate_dice(roll, "a scripted roll") for roll in rolls)
        self.scripted_rolls.pop(index, None)
        if queue:
            self.scripted_rolls[index] = queue
        self.games["uses_external_rolls"][index] = bool(queue) or self._roll_callback is not None

    def clear_scripted_rolls(self, indices: Array) -> None:
        """Discard the unused scripted rolls of the games `indices`."""
        if self.scripted_rolls:
            for index in self.scripted_rolls.keys() & set(indices.tolist()):
                self.set_scripted_rolls(index, ())

    def advance(self, indices: Array) -> None:
        """Advance each of the games `indices` until the external agent must move or the game ends.

        Each iteration makes one batched query to each source that games wait for: a Python agent, or external rolls.
        """
        queue, lineup = indices.astype(np.int64), self.lineup
        while True:
            count, source = kernels.advance_queue.call(self.tables, lineup.policies, lineup.rows, self.games, queue)
            if not count:
                return
            queue = queue[:count]
            if source != kernels.SEVERAL_SOURCES:
                self._dispatch_request(source, queue)
                continue
            sources = self.games["waiting_for"][queue]
            for source in (np.bincount(sources - EXTERNAL_ROLL).nonzero()[0] + EXTERNAL_ROLL).tolist():
                self._dispatch_request(source, queue[sources == source])

    def _dispatch_request(self, source: int, indices: Array) -> None:
        if source == EXTERNAL_ROLL:
            self._apply_external_rolls(indices)
            return
        agent = self.lineup.agents[source]
        assert agent is not None, "the lineup retains every agent that a game uses"
        if self.lineup.batches_turns and isinstance(agent, TurnAgent):
            agent.finish_turns(Positions(self.games, self.rules, self.players, self.tables), indices)
            return
        actions = self._call_agent(agent, indices)
        if self._move_callback or not self._apply_legal_actions(indices, actions, agent.actions):
            positions = self._copy_positions(indices)  # the agent may have modified its own copy
            moves = decode_agent_actions(agent, positions, actions, self._reply_callback)
            if self._move_callback:
                self._move_callback(positions, moves)
            kernels.apply_moves(self.tables, self.games, indices, moves)

    def _call_agent(self, agent: BatchAgent, indices: Array) -> Any:
        def get_first_state() -> State:
            return self.get_state(indices[0])

        # A subclass or the instance may override `act`.
        if type(agent) is not BatchPolicyAdapter or "act" in vars(agent) or agent.accepts_rng:
            return call_agent(agent.name, agent.act, (self._copy_positions(indices),), get_first_state)
        # Writing the function's inputs without an intermediate `Positions` saves a sixth of a step's time.
        observations = np.empty((len(indices), get_observation_size(self.players)), np.float32)
        masks = np.empty((len(indices), get_action_count(agent.actions)), np.int8)
        kernels.write_policy_inputs.call(self.tables, self.games, indices, observations, masks)
        return call_agent(agent.name, agent.call_function, (observations, masks), get_first_state)

    def _apply_legal_actions(self, indices: Array, actions: Any, encoding: str) -> bool:
        """Return whether `actions` is a plain array of legal actions, and if so apply them."""
        if type(actions) is not np.ndarray or actions.shape != indices.shape or actions.dtype.kind not in "iu":
            return False
        is_legal: bool = kernels.apply_legal_actions.call(
            self.tables, self.games, indices, actions.astype(np.int64), get_action_count(encoding)
        )
        return is_legal

    def _apply_external_rolls(self, indices: Array) -> None:
        rolls = np.empty(len(indices), np.int64)
        kernels.sample_rolls(self.games, indices, rolls)
        for row, index in enumerate(indices.tolist() if self.scripted_rolls else ()):
            if queue := self.scripted_rolls.get(index):
                if len(queue[0]) != self.games["dice_left"][index]:
                    raise FarkleError(f"the scripted roll {queue[0]} has the wrong size for {self.get_state(index)}.")
                rolls[row] = ROLL_INDEX[queue.popleft()]
                if not queue:
                    self.set_scripted_rolls(index, ())
        if self._roll_callback:
            self._roll_callback(self.get_positions(indices), rolls)
        kernels.apply_rolls(self.tables, self.games, indices, rolls)

    def get_positions(self, indices: Array | None = None) -> Positions:
        """Return a copy of the games `indices`, or of all games, without their dice keys."""
        return self._copy_positions(self.all_indices if indices is None else self.all_indices[indices])

    def _copy_positions(self, indices: Array) -> Positions:
        """The kernel does not check `indices`, which must be a contiguous int64 array of valid indices."""
        games = np.empty(len(indices), GAME_DTYPE)
        kernels.copy_without_dice_keys.call(self.games, indices, games)
        return Positions(games, self.rules, self.players, self.tables)

    def get_state(self, index: int = 0) -> State:
        """Return the state of one game, without its dice key."""
        games = self.games.take([index])
        games["dice_key"] = 0
        return State.from_game(games, self.rules, self.tables)

    def get_pool_member_names(self, indices: Array | None = None) -> Array:
        """Return an object array with the name of each game's `Pool` member, or a tuple of names for several pools."""
        games = self.games if indices is None else self.games.take(indices)
        agent_ids, columns = np.empty(len(games), np.intp), []
        for agent_index in self.lineup.pool_indices:
            kernels.write_agent_ids(games, agent_index, agent_ids)
            columns.append(self.lineup.names.take(agent_ids))
        return columns[0] if len(columns) == 1 else np.fromiter(zip(*columns, strict=True), object)

    def fork(self, seeds: Iterable[int]) -> Engine:
        """Return a clone with the same states and agents, whose future rolls derive from `seeds`."""
        clone = self.__deepcopy__({})
        clone.clear_scripted_rolls(self.all_indices)
        clone.seed(self.all_indices, seeds)
        kernels.fork_keys(clone.games)
        return clone

    def __deepcopy__(self, memo: object) -> Engine:
        # The tables and the agents are shared: they are large, and games do not modify them.
        clone = object.__new__(Engine)
        clone.__dict__.update(self.__dict__, games=copy_games(self.games), lineup=copy.copy(self.lineup))
        clone.scripted_rolls = {index: queue.copy() for index, queue in self.scripted_rolls.items()}
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "tables"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.tables, self.games = get_tables(self.rules), copy_games(self.games)
        self.start_games = copy_games(self.start_games)
