"""Trained models as agents."""

import copy
import dataclasses
import functools
from abc import abstractmethod
from typing import Self

import numpy as np

from farkle_agents.models.conditions import (
    ANY_RULES_PREFIX,
    PLAYERS_BY_OBSERVATION_SHAPE,
    TrainingConditions,
    decode_observations,
    restrict_masks,
)
from farkle_agents.models.inference import INVALID_OBSERVATION, finish_turns, predict_action, select_actions
from farkle_agents.models.model_file import ACTIVATION_CLASS_NAMES, Model, get_layers, is_zip_file, read_model
from farkle_agents.models.network import Network
from farkle_env import FarkleError, Move, Positions, Rules, State, load_rules
from farkle_env._numba import Array
from farkle_env._utils import expand_user_path
from farkle_env.agents import AgentSpec, TurnAgent, resolve_agent
from farkle_env.core import ACTION_COUNTS, GAME_DTYPE, Games, copy_games, get_observation_size, get_tables

_NO_UNIFORMS = np.empty(0)
_ALL_ACTIONS = {encoding: np.ones(count, np.int8) for encoding, count in ACTION_COUNTS.items()}


@functools.lru_cache(maxsize=64)
def _prepare_game(
    conditions: TrainingConditions, model_name: str, rules: Rules | None, players: int, any_rules: bool
) -> tuple[Array, Array]:
    """Validate the game once, and return its lookup tables and a blank game record."""
    rules = rules or conditions.rules or load_rules()
    conditions.validate(model_name, rules, players, any_rules)
    blank_game = np.zeros(1, GAME_DTYPE)
    blank_game["players"] = players
    return get_tables(rules), blank_game


class ModelAgent(TurnAgent):
    """An agent that runs a trained network, only under the conditions that the network was trained for.

    Attributes:
        sample: Sample each action from the policy instead of taking the greedy one.
        any_rules: Accept rules other than the training rules.
    """

    sample = False
    any_rules = False
    _bound_rules: Rules | None = None

    @abstractmethod
    def get_model(self, players: int) -> NeuralAgent:
        """Return the agent that holds the network and the training conditions for a player count."""

    def check(self, rules: Rules, players: int) -> None:
        """Raise `FarkleError` if `rules` or `players` differ from the training conditions."""
        _prepare_game(self.get_model(players).conditions, self.name, rules, players, self.any_rules)

    def bind_game(self, rules: Rules | None, players: int | None) -> Self:
        """Return a copy whose `predict`, and whose evaluation by default, use `rules` and `players` where given."""
        agent = copy.copy(self)
        if rules is not None:
            agent.rules = agent._bound_rules = rules
        agent.players = players or self.players
        return agent

    def act(self, positions: Positions) -> Array:
        """Return a legal action in the encoding `self.actions` for each state: int64, of shape (len(positions),)."""
        self.check(positions.rules, positions.players)
        uniforms = positions.sample_uniforms() if self.sample else _NO_UNIFORMS
        return self._select_actions(positions.players, positions.tables, positions.games, uniforms)

    def choose(self, state: State, rng: np.random.Generator | None = None) -> Move:
        """Select a move for one state, as `BatchAgent.choose` does."""
        if self.sample or not (isinstance(state, State) and state.dice):
            return super().choose(state, rng)
        # A greedy move needs neither a random stream nor the copies and checks that guard against users' agents.
        players = state.players
        tables, _ = _prepare_game(self.get_model(players).conditions, self.name, state.rules, players, self.any_rules)
        return state.move_of(self._select_actions(players, tables, state.to_games(), _NO_UNIFORMS).item(), self.actions)

    def _select_actions(self, players: int, tables: Array, games: Games, uniforms: Array) -> Array:
        network, allowed = self.get_model(players).network, _ALL_ACTIONS[self.actions]
        indices, actions = np.arange(len(games)), np.empty(len(games), np.int64)
        select_actions(network.fields, tables, games, indices, allowed, uniforms, network.allocate_workspace(), actions)
        return actions

    def finish_turns(self, positions: Positions, indices: Array) -> None:
        """Play the current turn of the games `indices` in place."""
        tables, games, players = positions.tables, positions.games, positions.players
        network, allowed, queue = self.get_model(players).network, _ALL_ACTIONS[self.actions], indices.copy()
        uniforms, actions = np.empty(len(queue)) if self.sample else _NO_UNIFORMS, np.empty_like(queue)
        finish_turns(network.fields, tables, games, queue, allowed, uniforms, network.allocate_workspace(), actions)

    def predict(
        self, observation: Array, action_mask: Array | None = None, rng: np.random.Generator | None = None
    ) -> int:
        """Select a legal action for one observation.

        The rules are those passed to `farkle_agents.load`, or else the training rules, or else `lite`.

        Args:
            observation: The current player's untransformed observation, of shape (observation size,).
            action_mask: Nonzero where an action is allowed, of shape (action count,). Default: all legal actions.
            rng: The generator of a `sample:` agent. Default: an unseeded one.

        Returns:
            An action in the encoding `self.actions`.

        Raises:
            FarkleError: If `observation` does not match the rules or the player count, or `action_mask` is in
                another encoding or allows no legal action.
        """
        try:
            observation = np.ascontiguousarray(observation, np.float32)
        except TypeError, ValueError:
            raise FarkleError(f"{self.name}: observation must be an array, not {type(observation).__name__}.") from None
        players = PLAYERS_BY_OBSERVATION_SHAPE.get(observation.shape)
        if players is None or self.players not in (None, players):
            shape = (get_observation_size(self.players or 2),)
            raise FarkleError(f"{self.name}: expected an observation of shape {shape}, got {observation.shape}.")
        model = self.get_model(players)
        tables, blank_game = _prepare_game(model.conditions, self.name, self._bound_rules, players, self.any_rules)
        mask = _ALL_ACTIONS[self.actions]
        if action_mask is not None:
            legal_masks = self._decode_observation(observation, players).action_masks(self.actions)
            mask = restrict_masks(legal_masks, action_mask, self.actions)[0]
        uniforms = np.random.default_rng(rng).random(1) if self.sample else _NO_UNIFORMS
        games, workspace = copy_games(blank_game), model.network.allocate_workspace()
        action = predict_action(model.network.fields, tables, games, observation, mask, uniforms, workspace)
        if action == INVALID_OBSERVATION:
            self._decode_observation(observation, players)  # raises, with the invalid entry in the message
        return action

    def _decode_observation(self, observation: Array, players: int) -> Positions:
        rules = self._bound_rules or self.get_model(players).conditions.rules or load_rules()
        return decode_observations(observation[None], rules, players)


class NeuralAgent(ModelAgent):
    """One network with its training conditions."""

    players: int

    def __init__(self, network: Network, conditions: TrainingConditions, name: str) -> None:
        self.network, self.conditions, self.name = network, conditions, name
        self.rules, self.players, self.actions = conditions.rules, conditions.players, conditions.actions

    @classmethod
    def from_model(cls, model: Model, name: str) -> NeuralAgent:
        """Create an agent that plays the actor of `model`."""
        activation = ACTIVATION_CLASS_NAMES[model.header.activation]
        network = Network.from_layers(get_layers(model.weights, "actor"), activation)
        return cls(network, model.conditions, name)

    def get_model(self, players: int) -> NeuralAgent:
        """Return this agent, whatever `players` is."""
        return self

    def bind_game(self, rules: Rules | None, players: int | None) -> Self:
        """Return a bound copy. If the model does not record its training rules, they are taken to be `rules`."""
        agent = super().bind_game(rules, players)
        if self.conditions.rules is None and not self.any_rules:
            agent.conditions = dataclasses.replace(self.conditions, rules=rules)
        return agent


def load_model(path: str) -> NeuralAgent:
    """Load a model file, the final model of a run directory, or a Stable-Baselines3 zip.

    Raises:
        FarkleError: If the file is missing or corrupt, or its policy cannot be run without its training code.
    """
    file = expand_user_path(path)
    if is_zip_file(file):
        from farkle_agents.models.sb3_zip import read_zip

        return NeuralAgent(*read_zip(file), path)
    return NeuralAgent.from_model(read_model(file), path)


def _load_prefixed_model(prefix: str, model_name: str, **attributes: bool) -> ModelAgent:
    # A config may contain a prefixed name, so the name after the prefix must never import code.
    agent = None if AgentSpec.parse(model_name).is_python else resolve_agent(model_name)
    if not isinstance(agent, ModelAgent):
        raise FarkleError(f"{prefix!r} must be followed by ppo or the path of a model, not {model_name!r}.")
    agent = copy.copy(agent)
    vars(agent).update(name=prefix + model_name, **attributes)
    return agent


def load_sampling_model(model_name: str) -> ModelAgent:
    """Load the agent `sample:MODEL`, which samples each action from the model's policy."""
    return _load_prefixed_model("sample:", model_name, sample=True)


def load_any_rules_model(model_name: str) -> ModelAgent:
    """Load the agent `any-rules:MODEL`, which accepts rules other than the model's training rules."""
    return _load_prefixed_model(ANY_RULES_PREFIX, model_name, any_rules=True)
