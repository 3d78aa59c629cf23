"""A Python agent in its own process group, where it can hang or crash without ending the tournament.

This protects against accidents. It is not a security boundary: the agent runs with the user's permissions.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from farkle_agents.players.text import TextAgent
from farkle_agents.seeding import get_generator_states, seed_global_generators, set_generator_states
from farkle_agents.tournaments.entrants import Entrant
from farkle_env import BatchAgent, FarkleError, Positions, Rules, State, as_agent
from farkle_env._numba import Array
from farkle_env.agents import Reply, attach_progress_index, query_agent
from farkle_env.core import get_tables, load_games

LOAD_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.1
_MAX_CAUSE_LENGTH = 2_000
_REQUEST_SECONDS = 1.0
"""The target duration of a request to a per-state agent. Checkpoints are written between requests."""
_MIN_TEXT_TIMEOUT_FACTOR = 30
"""A text agent's batch has at least this many move timeouts, for a remote model's latency and rate limits."""


class _Batching(NamedTuple):
    """How an agent's batches may be split into requests. By default they are not."""

    is_per_state: bool = False
    text_batch_size: int = 0
    attempt_count: int = 1


class ForfeitError(FarkleError):
    """A failure of the agent named `agent`. The message starts with that name."""

    def __init__(self, agent: str, cause: str) -> None:
        has_name = cause.startswith((f"{agent} ", f"{agent}: "))
        super().__init__((cause if has_name else f"{agent}: {cause}")[:_MAX_CAUSE_LENGTH])
        self.agent = agent


class Sandbox:
    """The connection to an agent's process, which writes the index of its current state to `state_index`.

    Every method raises `ForfeitError` if the agent fails.
    """

    def __init__(
        self, name: str, process: subprocess.Popen[bytes], connection: Connection, state_index: Array, timeout: float
    ) -> None:
        self.name, self._process, self._connection = name, process, connection
        self._state_index, self._move_timeout = state_index, timeout
        self._batching, self._request_size = _Batching(), 1

    def load_agent(self, entrant: Entrant, rules: Rules, players: int, seed: int) -> None:
        """Load the agent, with the global generators seeded."""
        self._batching = _Batching(*self._send_request((sys.path, entrant, rules, players, seed)))

    def get_generator_states(self) -> dict[str, Any]:
        """Return the states of the process's global generators."""
        return dict(self._send_request((get_generator_states,)))

    def set_generator_states(self, states: dict[str, Any]) -> None:
        """Restore the output of `get_generator_states`."""
        self._send_request((set_generator_states, states))

    def query_next_moves(self, positions: Positions, start: int) -> tuple[list[int], list[list[Reply] | None]]:
        """Return the `keeps` actions and any replies for one or more states of `positions`, from the index `start`."""
        timeout, (is_per_state, text_batch_size, attempt_count) = self._move_timeout, self._batching
        indices = np.arange(start, len(positions))
        if is_per_state:  # the agent cannot observe the request size, so that may depend on timing
            indices = indices[: self._request_size]
        elif text_batch_size:
            prompt_counts = np.cumsum(positions.take(indices).action_masks().sum(axis=1) > 1)
            indices = indices[prompt_counts <= text_batch_size]
            timeout *= max(prompt_counts[len(indices) - 1] * attempt_count, _MIN_TEXT_TIMEOUT_FACTOR)
        batch, start_time = positions.take(indices), time.perf_counter()
        result = self._send_request(batch.games.tobytes(), timeout, batch)
        states_per_second = len(batch) / (time.perf_counter() - start_time)
        self._request_size = max(1, min(int(states_per_second * _REQUEST_SECONDS), 2 * self._request_size))
        if "replies" not in result:
            return result["actions"], [None] * len(batch)
        return result["actions"], [[Reply(*each) for each in row] for row in result["replies"]]

    def _send_request(self, request: Any, timeout: float | None = None, positions: Positions | None = None) -> Any:
        """Return the response, which is JSON so that it cannot run code. `timeout` applies to each state."""
        timeout = timeout or max(LOAD_TIMEOUT_SECONDS, self._move_timeout)
        self._state_index[0] = index = 0
        failure = "ended its process"
        with contextlib.suppress(EOFError, OSError):
            self._connection.send(request)
            deadline = time.monotonic() + timeout
            while not self._connection.poll(min(_POLL_SECONDS, timeout)):
                if self._state_index[0] != index:
                    index, deadline = int(self._state_index[0]), time.monotonic() + timeout
                if time.monotonic() > deadline:
                    failure = f"took over {timeout:g} s"
                    break
                if self._process.poll() is not None:  # a forked child may keep the connection open
                    break
            else:
                response = json.loads(self._connection.recv_bytes())
                if "error" in response:
                    raise ForfeitError(self.name, response["error"])
                return response["result"]
        context = f"in {positions.state(int(self._state_index[0]))}" if positions else "while loading or saving"
        raise ForfeitError(self.name, f"{self.name} {failure} {context}.")


@contextlib.contextmanager
def start_sandbox(entrant: Entrant, rules: Rules, players: int, seed: int, move_timeout: float) -> Iterator[Sandbox]:
    """Load `entrant` in a new process, and yield the connection to it. On exit, kill it and its child processes.

    The process is new and its global generators are seeded, so the agent's state cannot depend on the scheduling.

    Raises:
        ForfeitError: If the agent fails to load.
    """
    connection, child_connection = Pipe()
    with connection, tempfile.TemporaryFile() as index_file:
        state_index = np.memmap(index_file, np.int64, "w+", shape=1)
        descriptors = (child_connection.fileno(), index_file.fileno())
        # multiprocessing.Process would import the user's __main__ again, and cannot start in a daemonic Dask worker.
        program = f"from {__name__} import {run_agent_process.__name__} as run; run{(os.getpid(), *descriptors)}"
        with child_connection:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", program],  # -P: a user's random.py must not shadow the library
                stdin=subprocess.DEVNULL,
                stdout=2,
                env={**os.environ, "PYTHONHASHSEED": "0"},
                pass_fds=descriptors,
                start_new_session=True,
            )
        try:
            sandbox = Sandbox(entrant.name, process, connection, state_index, move_timeout)
            sandbox.load_agent(entrant, rules, players, seed)
            yield sandbox
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the group has already exited
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_agent_process(parent_pid: int, connection_descriptor: int, index_descriptor: int) -> None:
    """Load the agent and respond to requests, until the parent process kills this process group or exits."""
    watchdog = threading.Thread(target=_exit_on_parent_death, args=[parent_pid], daemon=True)
    watchdog.start()
    connection = Connection(connection_descriptor)
    state_index = np.asarray(np.memmap(os.fdopen(index_descriptor, "r+b"), np.int64, "r+", shape=1))
    with contextlib.suppress(EOFError, OSError):
        search_path, entrant, rules, players, seed = connection.recv()
        sys.path += search_path
        try:
            with seed_global_generators(seed):
                agent = entrant.load()
                agent.check(rules, players)
                _warm_up_kernels(rules, players)
                result: Any = _Batching(attach_progress_index(agent, state_index))
                if isinstance(agent, TextAgent):
                    result = _Batching(False, agent.batch_size, agent.retries + 1)
                while True:
                    connection.send_bytes(json.dumps({"result": result}).encode())
                    match connection.recv():
                        case bytes(games):
                            positions = Positions(load_games(games), rules, players, get_tables(rules))
                            result = _compute_result(agent, positions)
                        case (function, *arguments):
                            result = function(*arguments)
        except Exception as error:
            cause = str(error) if isinstance(error, FarkleError) else f"{type(error).__name__}: {error}"
            connection.send_bytes(json.dumps({"error": cause}).encode())
    watchdog.join()


def _compute_result(agent: BatchAgent, positions: Positions) -> dict[str, Any]:
    result: dict[str, Any] = {}
    result["actions"] = query_agent(agent, positions, lambda _, replies: result.update(replies=replies)).tolist()
    return result


def _exit_on_parent_death(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_POLL_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _warm_up_kernels(rules: Rules, players: int) -> None:
    """Load or compile the kernels that a request needs, so that this does not count towards the move timeout."""
    state = State((1,), (0,) * players, rules=rules)
    as_agent(lambda observation, mask, rng: 1).choose(state)
    as_agent(SimpleNamespace(choose=lambda state: state.moves()[0])).choose(state)
