"""`farkle train`."""

from pathlib import Path
from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.assignments import parse_overrides
from farkle_agents.cli.options import declare_agents, declare_exact, declare_integer, declare_path
from farkle_agents.cli.output import bind_stdout, print_escaped, print_json, print_table, redirect_stdout_to_stderr
from farkle_agents.evaluation.evaluator import Evaluation
from farkle_agents.evaluation.formatting import format_estimate, get_metric_name
from farkle_agents.training.config import TrainConfig, read_config
from farkle_agents.training.launcher import train
from farkle_agents.training.run_directory import RunDirectory, create_run_path
from farkle_env import FarkleError
from farkle_env._utils import print_notice


def run_training(
    config_path: Annotated[Path | None, typer.Argument(metavar="CONFIG", help="A YAML config file.")] = None,
    out: Annotated[Path | None, declare_path("--out", "The run directory. Default: a new one under runs/.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a config key, such as entropy or rules.target."),
    ] = None,
    seed: Annotated[int | None, declare_integer("--seed", "Random seed.")] = None,
    steps: Annotated[int | None, declare_integer("--steps", "Total number of environment steps.")] = None,
    rules: Annotated[str | None, typer.Option("--rules", help=options.RULES_HELP)] = None,
    opponents: Annotated[list[str] | None, declare_agents("--opponent", "An opponent; repeat for more seats.")] = None,
    actions: Annotated[str | None, typer.Option("--actions", help=options.ACTIONS_HELP)] = None,
    exact: Annotated[bool | None, declare_exact("Also evaluate each checkpoint against optimal play.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume from the last checkpoint in --out.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Train a PPO agent and evaluate it. Options override the config file, which overrides the defaults."""
    if resume and out is None:
        raise FarkleError("--resume needs --out, the directory of the run to resume.")
    run = RunDirectory(out or create_run_path())
    overrides = parse_overrides(assignments or [])
    option_values = {
        "seed": seed,
        "steps": steps,
        "rules": options.parse_optional_rules(rules),
        "opponents": opponents,
        "actions": actions,
        "exact": exact,
    }
    for key, value in option_values.items():
        if value is not None and overrides.setdefault(key, value) is not value:
            raise FarkleError(f"{key} is given both with --set and as its own option. Remove one.")
    config = run.read_config() if resume else TrainConfig()
    if source := config_path or (run.config_path if resume else None):
        config = read_config(source, trusted="opponents" in overrides)  # which replaces the file's opponents
    config = config.apply_overrides(overrides)

    @bind_stdout
    def print_result(evaluation: Evaluation | None) -> None:
        if as_json:
            print_json({"run": str(run.path), **(evaluation.to_dict() if evaluation else {})})
        elif evaluation:
            _print_summary(evaluation)

    with redirect_stdout_to_stderr():
        train(config, run.path, resume, show_progress=True, on_result=print_result)
    output_paths = {
        "Model": run.model_path,
        "Checkpoints": run.checkpoints_path,
        "Learning curve": run.path / "curve.png",
        "TensorBoard logs": run.tensorboard_path,
        "Full evaluation": run.evaluation_path,
    }
    for label, path in output_paths.items():
        if path.exists():
            (print_notice if as_json else print_escaped)(f"{label + ':':<18}{path}")


def _print_summary(evaluation: Evaluation) -> None:
    solo, results = evaluation.players == 1, evaluation.results
    rows = ([result.opponent or "(solo)", f"{result.games:,}", format_estimate(result, solo)] for result in results)
    print_table(["opponent", "games", f"{get_metric_name(solo)} [95% CI]"], rows)
    print()
