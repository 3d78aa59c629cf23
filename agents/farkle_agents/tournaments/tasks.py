"""The unit of work: one chunk of one match, with the same result on any worker."""

import contextlib
from dataclasses import dataclass

import numpy as np

from farkle_agents.evaluation.match import MatchStatistics, derive_game_seeds, play_chunk
from farkle_agents.tournaments.checkpoints import CheckpointChain, Checkpointer
from farkle_agents.tournaments.entrants import Entrant
from farkle_agents.tournaments.sandbox import ForfeitError, start_sandbox
from farkle_env import Rules
from farkle_env.solver import solve


@dataclass(frozen=True)
class Forfeit:
    """An agent's failure.

    Attributes:
        agent: The agent's name.
        cause: The error message, with the state in which the failure occurred.
    """

    agent: str
    cause: str


@dataclass(frozen=True)
class Task:
    """The games `game_indices` of a match between `entrants`. `index` is the chunk's index in the tournament."""

    index: int
    match_index: int
    entrants: tuple[Entrant, ...]
    game_indices: range
    rules: Rules
    seed: int
    exact: bool
    move_timeout: float
    checkpoint_chain: CheckpointChain | None = None


type TaskResult = tuple[int, MatchStatistics | Forfeit]


def run_task(task: Task) -> TaskResult:
    """Play the task's games, and return its index with their statistics or the first forfeit."""
    rules, players = task.rules, len(task.entrants)
    solution = solve(rules, players) if task.exact else None
    agent_seed = int(derive_game_seeds(task.seed, np.array([task.game_indices.start]), task.match_index, 1)[0])
    checkpointer = Checkpointer(task.index, task.checkpoint_chain)
    try:
        with contextlib.ExitStack() as sandboxes:
            agents = {
                name: entrant.load()
                if entrant.is_builtin
                else checkpointer.create_proxy(
                    sandboxes.enter_context(start_sandbox(entrant, rules, players, agent_seed, task.move_timeout))
                )
                for name, entrant in {entrant.name: entrant for entrant in task.entrants}.items()
            }
            lineup, stream = [agents[entrant.name] for entrant in task.entrants], task.match_index + 1
            return task.index, play_chunk(rules, lineup, task.game_indices, task.seed, solution, True, stream)
    except ForfeitError as error:
        return task.index, Forfeit(error.agent, str(error))
