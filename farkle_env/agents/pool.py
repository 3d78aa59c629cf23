"""`Pool`: a weighted set of opponents that may change during training."""

import inspect
import math
import os
import pickle
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, SupportsFloat

from farkle_env._utils import Broadcast, FarkleError
from farkle_env.agents.protocol import BatchAgent
from farkle_env.agents.python_agents import FileAgent
from farkle_env.agents.registry import resolve_agent
from farkle_env.agents.spec import AgentSpec

MAX_MEMBERS = 1_000


class _Member(NamedTuple):
    agent: BatchAgent
    weight: float
    source: Any
    """The name or object that the caller passed."""


class Pool:
    """A weighted set of agents, from which each episode samples one. Pass it as an item of `opponents`.

    A pool may be modified while an environment runs: running episodes keep their agent, and new episodes sample from
    the modified pool. Modifications also reach copies of the pool in worker processes on the same machine.

    Args:
        members: 1 to 1,000 agents, as a list (equal weights) or as a dict from agent to non-negative weight. Each is a
            name, a path or anything that `as_agent` accepts. Sampling probabilities are proportional to the weights.

    Raises:
        FarkleError: If an agent fails to load, the member count or a weight is invalid, or no weight is positive.
    """

    def __init__(self, members: Iterable[Any] | Mapping[Any, float]) -> None:
        self._version = 0
        self._members: dict[bytes, _Member] = {}  # the keys identify a member across processes
        self._broadcast = Broadcast()
        self._delivery_error = ""
        self.replace(members)

    @property
    def version(self) -> int:
        """A counter that increases with each change."""
        if self._broadcast.upstream_channels:
            self._receive_changes()
        return self._version

    @property
    def members(self) -> Mapping[BatchAgent, float]:
        """The agents and their weights, read-only."""
        self._receive_changes()
        weights: dict[BatchAgent, float] = {}
        for member in self._members.values():
            weights[member.agent] = weights.get(member.agent, 0.0) + member.weight
        return MappingProxyType(weights)

    def replace(self, members: Iterable[Any] | Mapping[Any, float]) -> None:
        """Replace all members and weights atomically.

        Args:
            members: The new members, as for the constructor.

        Raises:
            FarkleError: If `members` is invalid. The pool is then unchanged.
        """
        if isinstance(members, str) or not isinstance(members, Iterable):
            raise FarkleError(f"members must be a list of agents or a dict of their weights, not {members!r:.80}.")
        pairs = members.items() if isinstance(members, Mapping) else ((member, 1.0) for member in members)
        self._receive_changes()
        self._set_members({os.urandom(8): _create_member(source, weight) for source, weight in pairs})

    def add(self, member: Any, weight: float = 1.0) -> BatchAgent:
        """Add an agent, or set the weight of a member. A member that is named by its file is loaded again.

        Args:
            member: A name, a path or anything that `as_agent` accepts.
            weight: The non-negative sampling weight.

        Returns:
            The member, which `remove` accepts.

        Raises:
            FarkleError: If the agent fails to load, its name is ambiguous, or `weight` is negative.
        """
        keys = self._find_keys(member)
        is_name = isinstance(member, str | os.PathLike)
        if keys and not (is_name and AgentSpec.parse(member).exists()):
            existing = self._members[keys[0]]
            added = _create_member(existing.agent, weight)._replace(source=existing.source)
        else:
            added = _create_member(member, weight)
            if is_name:
                keys = self._find_keys(added.agent.name) or keys
            if keys and not _has_same_type(self._members[keys[0]].agent, added.agent):
                raise FarkleError(
                    f"member {member!r} is ambiguous: the pool has a different agent of that name. "
                    "Pass the agent object instead."
                )
        new_key = os.urandom(8)
        members = {new_key if key in keys else key: entry for key, entry in self._members.items()}
        self._set_members(members | {new_key: added})
        return added.agent

    def remove(self, member: Any) -> None:
        """Remove a member.

        Args:
            member: The value that was added, the agent that `add` returned, or its name.

        Raises:
            FarkleError: If `member` is not in the pool, is ambiguous, or is the last with a weight above 0.
        """
        if not (keys := self._find_keys(member)):
            raise FarkleError(f"{member} is not in the pool, which contains {[agent.name for agent in self.members]}.")
        self._set_members({key: entry for key, entry in self._members.items() if key not in keys})

    def _find_keys(self, query: Any) -> list[bytes]:
        """Return the keys of the entries for one agent: several if it was listed more than once."""
        self._receive_changes()
        if not isinstance(query, str | os.PathLike):
            return [
                key
                for key, (agent, _, source) in self._members.items()
                if query is agent or query is source or (inspect.ismethod(query) and query == source)
            ]
        name = os.fspath(query).strip()
        matches = {key: entry for key, entry in self._members.items() if name in (entry.agent.name, _get_name(entry))}
        if len({_get_name(entry) or id(entry.source) for entry in matches.values()}) > 1:
            raise FarkleError(
                f"member {name!r} is ambiguous: {len(matches)} members of the pool have that name. "
                "Pass the agent object instead."
            )
        return list(matches)

    def _set_members(self, members: dict[bytes, _Member]) -> None:
        if not 0 < sum(member.weight for member in members.values()) < math.inf or len(members) > MAX_MEMBERS:
            raise FarkleError(f"a pool needs 1 to {MAX_MEMBERS:,} agents, one of them with a weight above 0.")
        if self._broadcast.has_copies:
            self._broadcast.publish(pickle.dumps({key: _serialize_member(entry) for key, entry in members.items()}))
        self._members = members
        self._version += 1

    def _receive_changes(self) -> None:
        while (message := self._broadcast.receive()) is not None:
            try:
                payloads = pickle.loads(message).items()
                self._members = {key: self._members.get(key) or _deserialize_member(data) for key, data in payloads}
            except Exception as error:
                self._delivery_error = f"a change to the pool cannot be applied in process {os.getpid()}: {error}"
            else:
                self._delivery_error = ""
                self._version += 1
        if self._delivery_error:
            raise FarkleError(self._delivery_error)

    @property
    def name(self) -> str:
        """A description that lists the members' names."""
        return f"pool of {', '.join(agent.name for agent in self.members)}"

    def __len__(self) -> int:
        return len(self.members)

    def __deepcopy__(self, memo: object) -> Pool:
        # Gymnasium copies an environment's arguments; a copy would not see later changes.
        return self

    def __copy__(self) -> Pool:
        return Pool(self.members)


def _create_member(source: Any, weight: float) -> _Member:
    agent = resolve_agent(source)
    if not isinstance(weight, SupportsFloat) or not 0 <= float(weight) < math.inf:
        raise FarkleError(f"the weight of {agent.name} must be a number of 0 or more, not {weight!r}.")
    return _Member(agent, float(weight), source)


def _get_name(member: _Member) -> str | None:
    return os.fspath(member.source).strip() if isinstance(member.source, str | os.PathLike) else None


def _has_same_type(first: BatchAgent, second: BatchAgent) -> bool:
    return type(first) is type(second) or (isinstance(first, FileAgent) and isinstance(second, FileAgent))


def _serialize_member(member: _Member) -> bytes | str:
    """Return the pickle, or an error message. Only a copy that needs the member raises, since there may be none."""
    import cloudpickle  # slow to import

    try:
        return bytes(cloudpickle.dumps(member))
    except Exception as error:
        return f"{member.agent.name} cannot be pickled ({error})."


def _deserialize_member(payload: bytes | str) -> _Member:
    if isinstance(payload, str):
        raise FarkleError(payload)
    member: _Member = pickle.loads(payload)
    return member
