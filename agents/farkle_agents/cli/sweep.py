"""`farkle sweep`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import farkle_agents
from farkle_agents.cli import options
from farkle_agents.cli.assignments import parse_grid
from farkle_agents.cli.options import declare_integer, declare_path
from farkle_agents.cli.output import bind_stdout, print_escaped, print_json, print_table, redirect_stdout_to_stderr
from farkle_agents.training.config import read_config
from farkle_env._utils import print_notice

if TYPE_CHECKING:
    from farkle_agents.sweeps.results import SweepResult


def run_sweep(
    config_path: Annotated[Path | None, typer.Argument(metavar="CONFIG", help="The base YAML config file.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=V1,V2", help="The values of a config key. Each combination is a setting."),
    ] = None,
    seeds: Annotated[int, declare_integer("--seeds", "Number of runs per setting.")] = 5,
    jobs: Annotated[int, declare_integer("--jobs", "Number of local runs at a time.")] = 1,
    scheduler: Annotated[
        str | None,
        typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, whose workers share --out."),
    ] = None,
    out: Annotated[Path | None, declare_path("--out", "The output directory. Default: one under runs/.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Reuse stored runs against Python agents whose data files are unchanged.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Train a grid of settings with several seeds, compare them and write a report. Repeat the command to resume."""
    grid = parse_grid(assignments or [])
    config = read_config(config_path, trusted="opponents" in grid) if config_path else None
    print_result = bind_stdout(functools.partial(_print_result, as_json=as_json))
    with redirect_stdout_to_stderr():
        result = farkle_agents.sweep(
            config,
            grid,
            seeds,
            jobs=jobs,
            scheduler=scheduler,
            out=out,
            resume=resume,
            show_progress=True,
            on_result=print_result,
        )
    (print_notice if as_json else print_escaped)(f"Report: {Path(result.directory, 'report.html')}")
    if result.failures:
        print_notice(f"error: {len(result.failures)} run(s) failed. Fix the cause, and repeat the command to retry.")
        raise typer.Exit(1)


def _print_result(result: SweepResult, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
        return
    names = [setting.name for setting in result.settings]
    rows = (
        [each.name, len(each.scores), each.format_score(each.iqm), each.format_interval(), each.metric or "-"]
        for each in result.settings
    )
    print_table(["setting", "seeds", "IQM", "95% CI", "metric"], rows)
    # The report has every pair.
    if comparisons := [each for each in result.comparisons if each.first == result.comparisons[0].first]:
        print()
        print_escaped(f"Compared with {names[comparisons[0].first]}:")
        rows = ([names[each.second], f"{1 - each.probability:.2f}", f"{each.p_value:.2g}"] for each in comparisons)
        print_table(["setting", "probability of improvement", "p-value"], rows)
    failures = [f"Failed: {each.run}: {each.cause}" for each in result.failures]
    for line in ("", *failures, *result.warnings):
        print_escaped(line)
