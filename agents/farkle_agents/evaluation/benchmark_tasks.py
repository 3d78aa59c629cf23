"""The benchmark's tasks. Their settings are fixed: any change requires a new version in the task's id."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from farkle_agents.evaluation.evaluator import MetricEstimate, evaluate
from farkle_agents.evaluation.position_task import PositionScore, score_positions
from farkle_agents.seeding import seed_global_generators
from farkle_env import FarkleError, load_rules
from farkle_env._utils import validate_choice
from farkle_env.agents import resolve_agent

EVALUATION_SEED = 20_270_104


@dataclass(frozen=True)
class BenchmarkTask:
    """An evaluation under the `lite` rules. `step_budget` is the maximum number of training steps."""

    players: int
    opponent: str | None
    games: int
    step_budget: int


TASKS = {
    "solo-v0": BenchmarkTask(1, None, 10_000, 10_000_000),
    "max-score-v0": BenchmarkTask(2, "builtin:max-score", 20_000, 30_000_000),
    "optimal-v0": BenchmarkTask(2, "builtin:optimal", 20_000, 30_000_000),
    "four-players-v0": BenchmarkTask(4, "builtin:max-score", 200_000, 10_000_000),
}
POSITION_TASK_ID = "positions-v0"
TASK_IDS = (*TASKS, POSITION_TASK_ID)


def score_tasks(
    agent: Any, tasks: Sequence[str] | None = None, show_progress: bool = False
) -> dict[str, MetricEstimate | PositionScore]:
    """Evaluate an agent on the benchmark.

    Args:
        agent: A name, a path, or anything that `as_agent` accepts.
        tasks: Task ids. The default is every task that the agent supports.
        show_progress: Whether to report progress on standard error.

    Returns:
        The estimate by task id. That of games is adjusted by the control variate, except with four players.

    Raises:
        FarkleError: If a task in `tasks` is unknown or unsupported, or the agent supports no task.
    """
    with seed_global_generators(EVALUATION_SEED):
        agent, rules = resolve_agent(agent), load_rules("lite")
    evaluate_agent = functools.partial(evaluate, agent, seed=EVALUATION_SEED, rules=rules, show_progress=show_progress)
    estimates: dict[str, MetricEstimate | PositionScore] = {}
    errors = []
    for task_id in [validate_choice("task", task_id, TASK_IDS) for task_id in tasks or TASK_IDS]:
        task = TASKS.get(task_id)
        try:
            agent.check(rules, task.players if task else 2)
        except FarkleError as error:
            if tasks:
                raise
            errors.append(error)
            continue
        if task is None:
            estimates[task_id] = score_positions(agent, EVALUATION_SEED, show_progress)
            continue
        result = evaluate_agent(task.opponent, task.games, players=task.players).results[0]
        estimate = result.adjusted or MetricEstimate(result.games, result.win_share, None, result.interval)
        estimates[task_id] = replace(estimate, replies=result.replies)
    if not estimates:
        raise FarkleError(f"{agent.name} supports none of the tasks: {errors[1]}")
    return estimates
