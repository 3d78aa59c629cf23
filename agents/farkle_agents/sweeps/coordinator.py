"""`sweep`: training every setting of a grid with several seeds."""

import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from farkle_agents.backends import MAX_JOBS, run_locally, run_on_dask
from farkle_agents.evaluation.evaluator import solve_if_feasible
from farkle_agents.sweeps.grid import Grid, create_settings
from farkle_agents.sweeps.results import SweepResult, summarize_sweep
from farkle_agents.sweeps.store import Store
from farkle_agents.sweeps.tasks import Task, run_task
from farkle_agents.training.config import ConfigLike, load_config
from farkle_env._utils import (
    create_missing_extra_error,
    expand_user_path,
    print_notice,
    track_progress,
    validate_integer,
)

MAX_SEEDS = 100


def sweep(
    config: ConfigLike | None = None,
    grid: Grid | None = None,
    seeds: int = 5,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    show_progress: bool = False,
    on_result: Callable[[SweepResult], None] = lambda _: None,
) -> SweepResult:
    """Train each setting with each seed, compare the settings, and write a report.

    A repeated call resumes the sweep: it skips the finished runs, and continues the others from their checkpoints.

    Args:
        config: The base config: a `TrainConfig`, a dict of its fields, or the path of a YAML file.
        grid: A list of values for each config key, such as `{"entropy": [0.1, 0.2], "rules.target": [2000]}`, in
            which each combination is a setting. Or a list with one dict of overrides for each setting. Default: the
            base config alone.
        seeds: The number of runs of each setting. Their seeds count up from the config's.
        jobs: The number of runs that train at a time on this machine, each in its own process.
        scheduler: The address of a Dask scheduler to run on instead. Its workers must see `out` at the same path.
        out: The output directory. Default: one under runs/ that is named after the settings.
        resume: Reuse the stored runs against Python agents, which asserts that the files they read are unchanged.
            Other runs are always reused.
        show_progress: Whether to report progress on standard error.
        on_result: Called with the return value before the report is written.

    Returns:
        The scores and the comparisons. A failed run does not raise an error, and is listed in `failures`.

    Raises:
        FarkleError: If an argument or a setting is invalid, or `out` holds anything but this sweep.
    """
    try:
        from farkle_agents.sweeps.report import write_sweep
    except ImportError:
        raise create_missing_extra_error("A sweep", "train") from None
    jobs, seed_count = validate_integer("jobs", jobs, 1, MAX_JOBS), validate_integer("seeds", seeds, 1, MAX_SEEDS)
    settings = create_settings(load_config(config), {} if grid is None else grid)
    seed_range = range(settings[0].config.seed, settings[0].config.seed + seed_count)
    store = Store(None if out is None else expand_user_path(out), settings, seed_count)
    with store.lock(resume) as token_path:
        tasks = [
            Task(
                index,
                setting.config.apply_overrides({"seed": seed}),
                run.path.absolute(),
                store.warm_starts[index],
                store.fingerprints[index],
                token_path,
                Path.cwd(),
                list(sys.path),
            )
            for seed, (index, setting) in itertools.product(seed_range, enumerate(settings))
            if not (run := store.get_run(index, seed)).evaluation_path.exists()
        ]
        if show_progress:
            print_notice(f"Training {len(tasks)} of {len(settings) * seed_count} run(s) in {store.directory}")
        if scheduler:
            outcomes = run_on_dask(run_task, iter(tasks), scheduler)
        else:
            for game in {(task.config.rules, task.config.players) for task in tasks if task.config.exact}:
                solve_if_feasible(*game)  # fills the cache, so that concurrent runs do not each solve the game
            outcomes = run_locally(run_task, iter(tasks), jobs, prefer="threads")
        causes = {}
        with track_progress("Training", len(tasks), show_progress) as report_progress:
            for count, (index, seed, cause) in enumerate(outcomes if tasks else (), start=1):
                if cause:
                    causes[index, seed] = cause
                report_progress(count)
                if show_progress:
                    status = f"failed: {cause}" if cause else "finished"
                    print_notice(f"[{count}/{len(tasks)}] {settings[index].name}, seed {seed}: {status}")
        result = summarize_sweep(store, settings, seed_range, causes)
        try:
            on_result(result)
        finally:
            write_sweep(result, store.directory)
    return result
