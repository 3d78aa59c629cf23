"""Checkpoints within a chunk: the moves of its Python agents, which a resumed run replays instead of querying them.

The games are never split differently, so every agent sees the same sequence of states with and without checkpoints.
"""

import hashlib
import json
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from farkle_agents.evaluation.serialization import Serializable
from farkle_agents.tournaments.sandbox import Sandbox
from farkle_env import BatchAgent, Positions
from farkle_env._numba import Array
from farkle_env.agents import Reply, TextActions

CHECKPOINT_SECONDS = 30.0


class CheckpointStorage(Protocol):
    """The JSON texts of checkpoints, by task index and key."""

    def write(self, task_index: int, key: str, text: str) -> None:
        """Store `text`."""

    def read(self, task_index: int, key: str) -> str:
        """Return the stored text. If there is none, return an empty string or raise `FileNotFoundError`."""


@dataclass
class MoveLog:
    """One agent's moves since the previous checkpoint, and the states of its global generators after them."""

    game_indices: list[int] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    replies: list[list[Reply] | None] = field(default_factory=list)
    generator_states: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self.game_indices) == len(self.actions) == len(self.replies):
            raise ValueError("game_indices, actions and replies must have equal lengths")


@dataclass(frozen=True)
class Checkpoint(Serializable):
    """The move logs by agent name."""

    format: Literal[1]
    logs: dict[str, MoveLog]


def compute_next_key(key: str, text: str) -> str:
    """Return the key that follows a checkpoint. This hash chain never mixes the checkpoints of two runs of a chunk."""
    return hashlib.sha256((key + text).encode()).hexdigest()[:32]


def read_chain(storage: CheckpointStorage, task_index: int, key: str) -> tuple[list[Checkpoint], str]:
    """Return the checkpoints from `key` up to the first missing or corrupt one, and that one's key."""
    checkpoints = []
    with suppress(FileNotFoundError, ValueError, RecursionError):
        while True:
            checkpoints.append(Checkpoint.from_dict(json.loads(text := storage.read(task_index, key))))
            key = compute_next_key(key, text)
    return checkpoints, key


@dataclass(frozen=True)
class CheckpointChain:
    """A chunk's `checkpoints` when its task was created. It is extended in `storage` every `interval` seconds."""

    checkpoints: list[Checkpoint]
    next_key: str
    storage: CheckpointStorage
    interval: float


class Checkpointer:
    """Creates the proxies of one task's Python agents, and extends `chain` with their moves unless it is None."""

    def __init__(self, task_index: int, chain: CheckpointChain | None) -> None:
        self._task_index, self._chain = task_index, chain
        # After the loss of a worker, the storage holds the checkpoints of the task's earlier attempt.
        checkpoints, self._key = read_chain(chain.storage, task_index, chain.next_key) if chain else ([], "")
        self._checkpoints = chain.checkpoints + checkpoints if chain else []
        self._logs: dict[Sandbox, MoveLog] = {}
        self._last_write_time = time.monotonic()

    def create_proxy(self, sandbox: Sandbox) -> BatchAgent:
        """Return an agent that replays its stored moves, and then queries `sandbox`."""
        logs = [checkpoint.logs[sandbox.name] for checkpoint in self._checkpoints]
        if logs:
            sandbox.set_generator_states(logs[-1].generator_states)
        self._logs[sandbox], self._last_write_time = MoveLog(), time.monotonic()
        return _ProxyAgent(sandbox, logs, self._record_moves)

    def _record_moves(self, sandbox: Sandbox, game_indices: Array, actions: list[int], replies: list[Any]) -> None:
        if not self._chain:
            return
        log = self._logs[sandbox]
        log.game_indices += game_indices.tolist()
        log.actions += actions
        log.replies += replies
        if time.monotonic() - self._last_write_time < self._chain.interval:
            return
        for each, log in self._logs.items():
            log.generator_states = each.get_generator_states()
        text = json.dumps(Checkpoint(1, {each.name: log for each, log in self._logs.items()}), default=vars)
        self._chain.storage.write(self._task_index, self._key, text)
        self._key, self._last_write_time = compute_next_key(self._key, text), time.monotonic()
        self._logs = {each: MoveLog() for each in self._logs}


class _ProxyAgent(BatchAgent):
    def __init__(self, sandbox: Sandbox, logs: list[MoveLog], record_moves: Callable[..., None]) -> None:
        self.name, self._sandbox, self._record_moves = sandbox.name, sandbox, record_moves
        self._stored_moves: defaultdict[int, deque[tuple[int, Any]]] = defaultdict(deque)
        for log in logs:
            for game_index, action, replies in zip(log.game_indices, log.actions, log.replies, strict=True):
                self._stored_moves[game_index].append((action, replies))

    def act(self, positions: Positions) -> Array:
        actions, replies = [], []
        # A checkpoint ends between two requests, so the stored moves are a prefix of the batch.
        for game_index in positions.games["index"]:
            if not (queue := self._stored_moves.get(game_index)):
                break
            action, attempts = queue.popleft()
            actions.append(action)
            replies.append(attempts)
        while len(actions) < len(positions):
            start = len(actions)
            new_actions, new_replies = self._sandbox.query_next_moves(positions, start)
            actions += new_actions
            replies += new_replies
            self._record_moves(self._sandbox, positions.games["index"][start : len(actions)], new_actions, new_replies)
        if replies.count(None) == len(replies):
            return np.array(actions)
        return TextActions.create(actions, [attempts or [] for attempts in replies])
