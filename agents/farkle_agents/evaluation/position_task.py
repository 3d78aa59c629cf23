"""The benchmark task `positions-v0`: the mean regret of one move in each of 500 fixed states."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from farkle_agents.evaluation.regret import REGRET_TOLERANCE
from farkle_agents.evaluation.serialization import Serializable
from farkle_agents.evaluation.statistics import estimate_bounded_mean
from farkle_agents.seeding import seed_global_generators
from farkle_env import BatchAgent, Positions, State
from farkle_env._numba import Array
from farkle_env._utils import track_progress
from farkle_env.agents import query_agent
from farkle_env.core import FARKLE_ACTION
from farkle_env.solver import solve

POSITIONS_PATH = Path(__file__).with_name("positions-v0.jsonl")
STRATA = ("keep", "banking", "endgame")
_BATCH_SIZE = 50


class BenchmarkPosition(NamedTuple):
    """A state of the task. benchmarks/sample_positions.py defines the sampling design.

    Attributes:
        state: A two-player `lite` state with more than one legal move.
        stratum: One of `STRATA`.
        farkle_regret: The regret of a farkle, which is an upper bound on the regret of every move.
        weight: The importance weight. Its product with `farkle_regret` is the same for every state.
    """

    state: State
    stratum: str
    farkle_regret: float
    weight: float


@dataclass(frozen=True)
class PositionScore(Serializable):
    """An agent's result in `positions-v0`.

    Attributes:
        positions: The number of states.
        mean_regret: The importance-weighted mean regret of an unforced decision, in win rate. Lower is better.
        interval: The 95% confidence interval of `mean_regret`.
        by_stratum: The contribution of each of `STRATA` to `mean_regret`.
        optimal_share: The unweighted fraction of the states in which the move was optimal.
        unusable_rate: The unweighted fraction of the states in which the agent gave no usable reply.
    """

    positions: int
    mean_regret: float
    interval: tuple[float, float]
    by_stratum: dict[str, float]
    optimal_share: float
    unusable_rate: float


def load_benchmark_positions() -> list[BenchmarkPosition]:
    """Read the states of the task."""
    rows = map(json.loads, POSITIONS_PATH.read_bytes().splitlines())
    return [BenchmarkPosition(**row | {"state": State.from_dict(row["state"])}) for row in rows]


def score_positions(agent: BatchAgent, seed: int, show_progress: bool = False) -> PositionScore:
    """Query `agent` once for each state, with its random generators derived from `seed`, and score its moves."""
    states, strata, farkle_regrets, weights = zip(*load_benchmark_positions(), strict=True)
    positions, batches = Positions.of(states, np.random.default_rng(seed)), []
    analysis = solve(positions.rules).analyze(positions)
    with seed_global_generators(seed), track_progress(f"Scoring {agent.name}", len(states), show_progress) as report:
        for indices in np.arange(len(states)).reshape(-1, _BATCH_SIZE):
            batches.append(query_agent(agent, positions.take(indices)))
            report(indices[-1] + 1)
    moves: Array = np.concatenate(batches)
    is_unusable = moves == FARKLE_ACTION
    regrets = np.where(is_unusable, farkle_regrets, analysis.compute_regrets(moves))
    is_optimal = regrets <= REGRET_TOLERANCE
    weighted_regrets = np.where(is_optimal, 0, regrets * weights)
    mean, interval, _ = estimate_bounded_mean(weighted_regrets, np.multiply(farkle_regrets, weights).max())
    by_stratum = {stratum: float(np.mean(weighted_regrets * np.equal(strata, stratum))) for stratum in STRATA}
    return PositionScore(len(states), mean, interval, by_stratum, float(is_optimal.mean()), float(is_unusable.mean()))
