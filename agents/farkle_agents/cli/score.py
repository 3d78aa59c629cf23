"""`farkle score`."""

from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.output import print_json, print_replies, print_table, redirect_stdout_to_stderr
from farkle_agents.evaluation.benchmark_tasks import TASK_IDS, TASKS, score_tasks
from farkle_agents.evaluation.formatting import format_estimate, format_percentage, get_metric_name
from farkle_agents.evaluation.position_task import PositionScore


def score_agent(
    agent: options.AgentArgument,
    tasks: Annotated[
        list[str] | None, typer.Option("--task", help=f"{', '.join(TASK_IDS)}. Default: all that the agent supports.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Evaluate an agent on the benchmark tasks, which have fixed opponents, states and seeds."""
    with redirect_stdout_to_stderr():
        estimates = score_tasks(agent, tasks, show_progress=True)
    if as_json:
        print_json({"agent": agent, "tasks": {name: estimate.to_dict() for name, estimate in estimates.items()}})
        return
    rows, notes, replies = [], [], {}
    for name, estimate in estimates.items():
        if isinstance(estimate, PositionScore):
            value = "{:.5f} [{:.5f}, {:.5f}]".format(estimate.mean_regret, *estimate.interval)
            rows.append([name, f"{estimate.positions:,} positions", "mean regret", value])
            optimal, unusable = map(format_percentage, (estimate.optimal_share, estimate.unusable_rate))
            notes.append(f"\n{name}: {optimal} optimal moves, {unusable} unusable replies.")
            continue
        if estimate.replies:
            replies[name] = estimate.replies
        solo = TASKS[name].players == 1
        metric = ("adjusted " if TASKS[name].players <= 2 else "") + get_metric_name(solo)
        rows.append([name, f"{estimate.games:,} games", metric, format_estimate(estimate, solo)])
    print_table(["task", "samples", "metric", "value [95% CI]"], rows)
    for note in notes:
        print(note)
    print_replies(replies)
