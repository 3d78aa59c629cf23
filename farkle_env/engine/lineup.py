"""The agents of a matchup, as the policy arrays that kernels read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from farkle_env._utils import validate_integer
from farkle_env.agents.pool import Pool
from farkle_env.agents.protocol import BatchAgent, TurnAgent
from farkle_env.agents.table_policy import POLICY_DTYPE, PYTHON_POLICY, RANDOM_POLICY, TableAgent, TablePolicy
from farkle_env.core.game import EXTERNAL_AGENT, MAX_PLAYERS, Games
from farkle_env.core.rules import Rules


class Lineup:
    """Resolves agent specs to agents, validates them, and concatenates their policy tables.

    Args:
        rules: The rules of every game.
        agent_specs: One name, agent or `Pool` for each agent index, counted from a game's `seat`. None denotes the
            external agent, whose moves the engine's owner applies.
        queries_all: Whether table agents are also queried from Python, instead of moving inside the kernels.

    Attributes:
        agents: The agents by id, which is what `game.agent_ids` holds. None marks an unused id.
        policies: One `POLICY_DTYPE` record for each id.
        rows: The policy tables, which `policies` index.
        names: The agents' names by id, as an object array.
        batches_turns: Whether each `TurnAgent` plays whole turns, instead of being queried for each move.
        pool_indices: The agent indices whose spec is a `Pool`, which may change between games.

    Raises:
        FarkleError: If an agent cannot be loaded, or rejects the rules or the player count.
    """

    def __init__(self, rules: Rules, agent_specs: Sequence[Any], queries_all: bool = False) -> None:
        self.rules, self._queries_all = rules, queries_all
        self.players = validate_integer("the number of players", len(agent_specs), 1, MAX_PLAYERS)
        self._pools = {
            agent_index: spec if isinstance(spec, Pool) else Pool([spec])
            for agent_index, spec in enumerate(agent_specs)
            if spec is not None
        }
        self.pool_indices = [index for index, spec in enumerate(agent_specs) if isinstance(spec, Pool)]
        self.agents: list[BatchAgent | None] = []
        self._table_policies: dict[BatchAgent | None, TablePolicy] = {}
        self._build_policies(active_ids=set())

    def _get_pool_versions(self) -> list[int]:
        return [pool.version for pool in self._pools.values()]

    def apply_pool_changes(self, games: Games) -> None:
        """Rebuild the policies if a pool has changed. A removed agent keeps its id while one of `games` uses it."""
        if self._get_pool_versions() != self._pool_versions:
            self._build_policies(active_ids=set(np.unique(games["agent_ids"]).tolist()) - {EXTERNAL_AGENT})

    def _build_policies(self, active_ids: set[int]) -> None:
        weights_by_index = {agent_index: pool.members for agent_index, pool in self._pools.items()}
        members = dict.fromkeys(agent for weights in weights_by_index.values() for agent in weights)
        agents = [agent if id_ in active_ids or agent in members else None for id_, agent in enumerate(self.agents)]
        for agent in (agent for agent in members if agent not in agents):
            agent.check(self.rules, self.players)
            if None in agents:
                agents[agents.index(None)] = agent
            else:
                agents.append(agent)

        # A large pool exceeds the agents' own caches, so the tables of unchanged members are kept here.
        table_policies = [self._table_policies.get(agent) or self._get_policy(agent) for agent in agents or [None]]
        self._table_policies = dict(zip(agents, table_policies, strict=False))
        policies = np.concatenate([policy.header for policy in table_policies]).view(POLICY_DTYPE)
        row_offsets = np.cumsum([0, *(len(policy.rows) for policy in table_policies[:-1])], dtype=np.uint32)
        policies["first_row"] += row_offsets[:, None, None]
        for agent_index, weights in weights_by_index.items():
            cumulative_weights = np.cumsum([0.0 if agent is None else weights.get(agent, 0.0) for agent in agents])
            policies["cumulative_probability"][:, agent_index] = cumulative_weights / cumulative_weights[-1]
        self.agents, self.policies, self._pool_versions = agents, policies, self._get_pool_versions()
        self.rows = np.concatenate([policy.rows for policy in table_policies])
        self.names = np.array([None if agent is None else agent.name for agent in agents], object)
        # Whole turns would regroup the batches of a user's agent, whose random numbers may depend on them.
        is_compiled = all(
            not agent.overrides_act if isinstance(agent, TurnAgent) else isinstance(agent, TableAgent | None)
            for agent in agents
        )
        self.batches_turns = is_compiled and not self._queries_all

    def _get_policy(self, agent: BatchAgent | None) -> TablePolicy:
        if isinstance(agent, TableAgent) and not self._queries_all:
            return agent.get_policy(self.rules)
        # An unused id must not be a Python policy, which would slow `advance_group`.
        return TablePolicy.from_kind(RANDOM_POLICY if agent is None else PYTHON_POLICY)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_table_policies": {}}  # `rows` has the same content

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.policies = self.policies.view(POLICY_DTYPE)  # numba's dispatch is faster for the original dtype object
