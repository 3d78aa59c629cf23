"""The agent interfaces. The engine queries only `BatchAgent`; `as_agent` adapts functions and `Agent` objects."""

import copy
import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from farkle_env._numba import Array
from farkle_env._utils import AgentError, FarkleError, IllegalMoveError
from farkle_env.agents.replies import ReplyCallback, TextActions
from farkle_env.core.actions import FARKLE_ACTION, get_action_count
from farkle_env.core.game import copy_games
from farkle_env.core.positions import Positions
from farkle_env.core.rules import Rules
from farkle_env.core.state import PASS_MOVE, Move, State, decode_move


class Agent(Protocol):
    """The protocol of an agent that selects one move at a time.

    If `choose` also has a parameter named `rng`, it receives a `numpy.random.Generator` derived from the game's seed.
    One agent may play many games concurrently, so it must not store per-game state between calls.
    """

    def choose(self, state: State) -> Move:
        """Select a move.

        Args:
            state: A state with rolled dice, in which `state.player` is this agent's seat.

        Returns:
            One of `state.moves()`.
        """


class BatchAgent(ABC):
    """The base class of agents that select actions for a batch of states in one call.

    A subclass implements `act`, and may override `check` and the attributes. `as_agent` adapts other agents to it.

    Attributes:
        name: The name in results, records and error messages.
        actions: The action encoding of `act`: `keeps` or `compact`.
        rules: The rules that the agent was built for, or None. They are the default when it is evaluated.
        players: The player count that the agent was built for, or None. It is the default when it is evaluated.
    """

    name = "agent"
    actions = "keeps"
    rules: Rules | None = None
    players: int | None = None

    @abstractmethod
    def act(self, positions: Positions) -> Array:
        """Select an action for each state.

        Args:
            positions: A batch of n states, each with rolled dice.

        Returns:
            Legal actions in the encoding `actions`: integers, of shape (n,).
        """

    def check(self, rules: Rules, players: int) -> None:  # noqa: B027 - most agents support every game
        """Validate that the agent supports a game. The default accepts every game.

        Args:
            rules: The game's rules.
            players: The number of players.

        Raises:
            FarkleError: If the agent does not support the game.
        """

    def choose(self, state: State, rng: np.random.Generator | None = None) -> Move:
        """Select a move for one state by calling `act`.

        Args:
            state: A state with rolled dice, or a terminal state.
            rng: The source of randomness for a stochastic agent. The default is unseeded.

        Returns:
            One of `state.moves()`. A `TextAgent` may also return `FARKLE_MOVE`.

        Raises:
            FarkleError: If the dice are not rolled, `check` rejects the game, or `act` raises or returns an illegal
                action.
        """
        positions = Positions.of([state], rng)
        if state.over:
            return PASS_MOVE
        if not state.dice:
            raise FarkleError("there is no move before a roll. Use `state.after_roll(dice)` first.")
        self.check(state.rules, state.players)
        return decode_move(state, query_agent(self, positions)[0])

    def __repr__(self) -> str:
        return f"<agent {self.name}>"


class TurnAgent(BatchAgent):
    """A built-in agent that plays whole turns in a kernel, which saves the engine a query for each move."""

    @property
    def overrides_act(self) -> bool:
        """Whether a subclass or the instance has replaced `act`, so that `finish_turns` would play other moves."""
        owner: Any = next(base for base in type(self).__mro__ if "finish_turns" in vars(base))
        return getattr(self.act, "__func__", None) is not owner.act

    @abstractmethod
    def finish_turns(self, positions: Positions, indices: Array) -> None:
        """Play the moves of `act` in place with `apply_move_and_roll`, until that returns False for each game.

        Args:
            positions: The engine's own game records, under rules that `check` has accepted.
            indices: The games in which this agent is to move: int64, of shape (n,).
        """


def query_agent(agent: BatchAgent, positions: Positions, reply_callback: ReplyCallback | None = None) -> Array:
    """Return the agent's moves as legal `keeps` actions, or raise a `FarkleError` that names the agent and state.

    If the agent returns `TextActions`, a move may also be `FARKLE_ACTION`, and `reply_callback` receives the replies.
    """
    # The agent receives a copy, so that mutating it affects neither the game nor the validation of its actions.
    copies = Positions(copy_games(positions.games), positions.rules, positions.players, positions.tables)
    actions = call_agent(agent.name, agent.act, (copies,), lambda: positions.state(0))
    return decode_agent_actions(agent, positions, actions, reply_callback)


def call_agent(
    name: str, method: Callable[..., Any], arguments: tuple[Any, ...], get_first_state: Callable[[], State]
) -> Any:
    """Return `method(*arguments)`, the unvalidated actions of the agent `name`, or raise a `FarkleError`."""
    try:
        return method(*arguments)
    except FarkleError:
        raise
    except (Exception, SystemExit) as error:
        raise AgentError.from_cause(name, error, f"in a batch that begins with {get_first_state()}") from error


def decode_agent_actions(
    agent: BatchAgent, positions: Positions, actions: Any, reply_callback: ReplyCallback | None
) -> Array:
    """Validate the result of `call_agent`, and return it as `query_agent` does."""
    if type(actions) is not TextActions or len(actions.replies) != len(positions):
        return positions.decode_actions(actions, agent.actions, agent.name)
    moves = np.array(actions)
    rows = np.flatnonzero(moves != FARKLE_ACTION)
    moves[rows] = positions.take(rows).decode_actions(moves[rows], "keeps", agent.name)
    if reply_callback:
        reply_callback(positions, actions.replies)
    return moves


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, whose annotations may use names that are undefined at run time."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


class _Adapter(BatchAgent):
    def __init__(self, function: Callable[..., Any], name: str, actions: str = "keeps") -> None:
        self.function = function
        self.name = name
        self.actions = actions
        self.progress_index: Array | None = None
        try:
            self.accepts_rng = "rng" in get_signature(function).parameters
        except ValueError:  # compiled callables have no signature
            self.accepts_rng = False

    def _call_per_state(self, positions: Positions, *batched_arguments: Any) -> list[Any]:
        """Call the function once per state, with that state's row of each of `batched_arguments`."""
        function, results = self.function, list[Any]()
        if self.accepts_rng:
            function, batched_arguments = self._call_with_rng, (positions.create_generators(), *batched_arguments)
        try:
            for arguments in zip(*batched_arguments, strict=True):
                if self.progress_index is not None:
                    self.progress_index[0] = len(results)
                results.append(function(*arguments))
        except (Exception, SystemExit) as error:
            raise AgentError.from_cause(self.name, error, f"in {positions.state(len(results))}") from error
        return results

    def _call_with_rng(self, rng: np.random.Generator, *arguments: Any) -> Any:
        return self.function(*arguments, rng=rng)


def attach_progress_index(agent: BatchAgent, progress_index: Array) -> bool:
    """Return whether `agent` is called once per state. If so, make it write each batch index to `progress_index[0]`."""
    if not isinstance(agent, _ChooseAdapter | _PolicyAdapter):
        return False
    agent.progress_index = progress_index
    return True


class _ChooseAdapter(_Adapter):
    """Wraps `choose(state) -> Move`."""

    def act(self, positions: Positions) -> Array:
        states = positions.states()
        actions = []
        for state, move in zip(states, self._call_per_state(positions, states), strict=True):
            try:
                actions.append(state.action_of(move))
            except FarkleError as error:
                raise IllegalMoveError(f"{self.name} played an illegal move in {state}: {error}") from None
        return np.array(actions)


class _PolicyAdapter(_Adapter):
    """Wraps `fn(observation, action_mask) -> action`."""

    def act(self, positions: Positions) -> Array:
        return np.array(self._call_per_state(positions, positions.observations(), positions.action_masks(self.actions)))


class BatchPolicyAdapter(_Adapter):
    """Wraps `fn(observations, action_masks) -> actions`."""

    def act(self, positions: Positions) -> Array:
        """Return the function's actions for the observations and action masks of `positions`."""
        keywords = {"rng": positions.take(np.arange(1)).create_generators()[0]} if self.accepts_rng else {}
        return self.call_function(positions.observations(), positions.action_masks(self.actions), **keywords)

    def call_function(self, observations: Array, action_masks: Array, **keywords: Any) -> Array:
        """Return the function's result as an array."""
        return np.asarray(self.function(observations, action_masks, **keywords))


def as_agent(agent: Any, actions: str = "keeps", *, batch: bool = False, name: str | None = None) -> BatchAgent:
    """Adapt a policy function, or an object with a `choose` method, to `BatchAgent`.

    A function or `choose` method with a parameter named `rng` receives a `numpy.random.Generator` derived from the
    game's seed.

    Args:
        agent: A function `fn(observation, action_mask) -> action`, an `Agent`, a `BatchAgent`, or a class of these,
            which is instantiated without arguments.
        actions: The encoding of a function's action mask and action: `keeps` or `compact`.
        batch: Whether the function is vectorized. It then takes observations of shape (n, observation size) and masks
            of shape (n, action count), and returns integer actions of shape (n,).
        name: The agent's name. The default is the `name` or `__name__` of `agent`, or else its class name.

    Returns:
        The agent. A `BatchAgent` is returned unchanged, or as a shallow copy if `name` differs from its own.

    Raises:
        FarkleError: If `agent` is none of these types, or `actions` is unknown.
        AgentError: If the constructor of a class raises.
    """
    if isinstance(agent, type):
        try:
            agent = agent()
        except (Exception, SystemExit) as error:
            raise AgentError.from_cause(name or agent.__name__, error, f"in {agent.__name__}()") from error
    if isinstance(agent, BatchAgent):
        if not name or name == agent.name:
            return agent
        renamed_agent = copy.copy(agent)
        renamed_agent.name = name
        return renamed_agent
    name = name or str(getattr(agent, "name", getattr(agent, "__name__", type(agent).__name__)))
    if callable(getattr(agent, "choose", None)):
        return _ChooseAdapter(agent.choose, name)
    if not callable(agent):
        raise FarkleError(
            f"{name} is not an agent. Pass a name, an object with choose(state), "
            "or a function of (observation, action_mask)."
        )
    get_action_count(actions)  # validates the encoding
    return (BatchPolicyAdapter if batch else _PolicyAdapter)(agent, name, actions)
