"""`train`: the entry point of a run, which imports torch only when it is called."""

import importlib
import os
from collections.abc import Callable
from types import ModuleType

from farkle_agents.evaluation.evaluator import Evaluation
from farkle_agents.training.config import ConfigLike, load_config
from farkle_agents.training.run_directory import RunDirectory, create_run_path
from farkle_env import FarkleError
from farkle_env._utils import create_missing_extra_error, expand_user_path, print_notice


def import_trainer() -> ModuleType:
    """Return the module `trainer`, or raise `FarkleError` if the extra `train` is not installed."""
    try:
        importlib.import_module("torch.utils.tensorboard")  # Stable-Baselines3 suppresses this module's ImportError
        return importlib.import_module("farkle_agents.training.trainer")
    except ImportError:
        raise create_missing_extra_error("Training", "train") from None


def train(
    config: ConfigLike | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    show_progress: bool = False,
    *,
    on_result: Callable[[Evaluation | None], None] = lambda _: None,
) -> Evaluation | None:
    """Train a model, and evaluate it against the baselines.

    Args:
        config: A `TrainConfig`, a dict of its fields, or the path of a YAML file. Default: the default config or,
            with `resume`, the run's own.
        out: The run directory, which must be new or empty unless `resume` is true. Default: a new one under runs/.
        resume: Whether to resume from the last checkpoint in `out`.
        show_progress: Whether to report progress on standard error.
        on_result: Called with the return value before evaluation.json is written.

    Returns:
        The final evaluation, whose `agent` is the run directory. None if the config's `evaluation_games` is 0.

    Raises:
        FarkleError: If the config is invalid, `out` is in use or not writable, or the run cannot be resumed.
        KeyboardInterrupt: After Ctrl-C, once the model is saved.
    """
    if resume and out is None:
        raise FarkleError("resume=True needs out, the directory of the run to resume.")
    run = RunDirectory(create_run_path() if out is None else expand_user_path(out))
    config = load_config(run.config_path if resume and config is None else config)
    run.validate(config, resume)
    trainer = import_trainer()
    if show_progress or out is None:
        print_notice(f"Training for {config.steps:,} steps in {run.path}")
    evaluation: Evaluation | None = trainer.train(config, run.path, resume, show_progress, on_result=on_result)
    return evaluation
