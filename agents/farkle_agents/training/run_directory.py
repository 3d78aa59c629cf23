"""The output directory of a training run."""

import itertools
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from farkle_agents.models.model_file import MODEL_NAME, read_model
from farkle_agents.output_paths import is_directory_unused, lock_directory, validate_output_directory
from farkle_agents.training.config import TrainConfig, read_config
from farkle_env import FarkleError
from farkle_env._utils import write_atomically

RUN_FORMAT = 1
WARM_START_NAME = "warm-start.safetensors"
_LIBRARIES = ("farkle-env", "gymnasium", "numba", "numpy", "sb3-contrib", "stable-baselines3", "torch")


def create_run_path() -> Path:
    """Return the default path of a new run: the current time under `runs`, with a counter if that exists."""
    path = Path("runs") / datetime.now().strftime("%Y-%m-%d-%H%M%S")
    numbered_paths = (Path(f"{path}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered_paths) if not each.exists())


class RunDirectory:
    """The paths in a run directory, and the checks that keep one run from overwriting another."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_path = path / "config.yaml"
        self.metadata_path = path / "run.json"
        self.model_path = path / MODEL_NAME
        self.checkpoints_path = path / "checkpoints"
        self.resume_path = path / "resume.safetensors"
        self.warm_start_path = path / WARM_START_NAME
        self.tensorboard_path = path / "tensorboard"
        self.evaluation_path = path / "evaluation.json"

    def get_checkpoint_path(self, steps: int) -> Path:
        """Return the path of the model that is saved after `steps` environment steps."""
        return self.checkpoints_path / f"step-{steps:012d}.safetensors"

    def read_config(self) -> TrainConfig:
        """Read the stored config. It may name Python agents, so it must not be used to load opponents."""
        if not self.config_path.is_file():
            raise FarkleError(f"{self.path} contains no run to resume. Check the path, or omit --resume.")
        return read_config(self.config_path, trusted=True)

    @contextmanager
    def lock(self, config: TrainConfig, resume: bool) -> Iterator[None]:
        """Validate and lock the directory, and write the config and the library versions into it."""
        with lock_directory(self.path, lambda: self.validate(config, resume)):
            write_atomically(self.config_path, config.to_yaml())
            self.checkpoints_path.mkdir(exist_ok=True)
            if not self.metadata_path.exists():
                versions = {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
                metadata = {"format": RUN_FORMAT, "seed": config.seed, "versions": versions}
                write_atomically(self.metadata_path, json.dumps(metadata, indent=2) + "\n")
            yield

    def validate(self, config: TrainConfig, resume: bool) -> None:
        """Raise `FarkleError` unless a run with `config` can start, or with `resume` continue, in this directory."""
        if not resume:
            if not is_directory_unused(self.path):
                hint = ", or add --resume to continue that run" if self.config_path.is_file() else ""
                raise FarkleError(f"{self.path} is already in use. Choose another --out{hint}.")
        elif changes := "; ".join(config.list_changes(stored := self.read_config())):
            raise FarkleError(
                f"the config differs from that of {self.path}: {changes}. "
                "Only steps may increase, and device may change."
            )
        elif (  # only a run that was interrupted before its first checkpoint may restart from step 0
            not self.resume_path.exists()
            and self.model_path.exists()
            and read_model(self.model_path).header.steps >= min(stored.checkpoint_interval, stored.steps)
        ):
            raise FarkleError(f"{self.resume_path} is missing, so the run cannot be resumed. Its models still load.")
        validate_output_directory(self.path)
