"""The unit of work: one training run, in a process of its own.

Training uses global random generators, so runs cannot share a process. A crash also ends only its own run.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from farkle_agents.models.model_file import Model
from farkle_agents.tournaments.entrants import create_entrant
from farkle_agents.training.config import TrainConfig
from farkle_agents.training.launcher import import_trainer
from farkle_agents.training.run_directory import RunDirectory
from farkle_env import FarkleError

_POLL_SECONDS = 0.1
_MAX_CAUSE_LENGTH = 2_000


@dataclass(frozen=True)
class Task:
    """A run to start or to resume.

    Attributes:
        setting_index: The index of the run's setting.
        config: The run's config, with its seed.
        run_path: The absolute path of the run directory.
        warm_start: The initial model, if the config has one.
        fingerprints: The fingerprints of the opponents when the sweep started.
        token_path: A file that exists while the coordinator expects results.
        working_directory: The coordinator's, which relative paths in `config` refer to.
        module_paths: The coordinator's `sys.path`, for `module:name` opponents.
    """

    setting_index: int
    config: TrainConfig
    run_path: Path
    warm_start: Model | None
    fingerprints: dict[str, str]
    token_path: Path
    working_directory: Path
    module_paths: list[str]


def compute_fingerprints(config: TrainConfig) -> dict[str, str]:
    """Return a hash of each opponent's weights or source code, or raise `FarkleError` if one does not exist."""
    return {name: create_entrant(name).fingerprint for weights in config.opponent_weights for name in weights}


def run_task(task: Task) -> tuple[int, int, str | None]:
    """Train in a child process, and return the setting's index, the seed, and the cause of a failure or None.

    Raises:
        FarkleError: If this machine does not see the sweep's directory.
    """
    if not task.token_path.exists():
        raise FarkleError(
            f"a worker does not share {task.token_path.parent} with this process. "
            "Choose an --out on a file system that every worker mounts at the same path."
        )
    with (
        task.run_path.with_suffix(".log").open("ab") as log_file,
        tempfile.TemporaryFile() as cause_file,
        # multiprocessing.Process would import the user's __main__ again, and cannot start in a daemonic Dask worker.
        subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", f"from {__name__} import {run_child_process.__name__} as run; run()"],
            stdin=subprocess.PIPE,
            stdout=cause_file,
            stderr=log_file,
            start_new_session=True,  # Ctrl-C interrupts the sweep, and is not a failure of its runs
        ) as process,
    ):
        assert process.stdin
        # A separate buffer, so that closing `process.stdin` has nothing to flush into a broken pipe.
        with contextlib.suppress(BrokenPipeError), open(process.stdin.fileno(), "wb", closefd=False) as task_file:
            pickle.dump(task, task_file)
        while process.poll() is None:
            if not task.token_path.exists():
                process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        cause_file.seek(0)
        cause = cause_file.read(_MAX_CAUSE_LENGTH).decode(errors="replace")
    if RunDirectory(task.run_path).evaluation_path.exists():
        return task.setting_index, task.config.seed, None
    status = f"signal {-process.returncode}" if process.returncode < 0 else f"exit status {process.returncode}"
    return task.setting_index, task.config.seed, cause or f"its process ended with {status}."


def run_child_process() -> None:
    """Train the task on standard input. Write the cause of a failure to standard output, and all else to the log."""
    # The pipes move to other descriptors, so that an opponent that prints or reads does not use them.
    task_file, cause_file = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    task = pickle.load(task_file)
    threading.Thread(target=_exit_on_end_of_file, args=[os.dup(task_file.fileno())], daemon=True).start()
    try:
        _train_task(task)
    except Exception as error:
        traceback.print_exc()
        cause = str(error) if isinstance(error, FarkleError) else f"{type(error).__name__}: {error}"
        cause_file.write(cause.encode(errors="replace"))
        sys.exit(1)


def _exit_on_end_of_file(descriptor: int) -> None:
    """End this process when the parent closes the pipe, which also happens if the parent is killed."""
    os.read(descriptor, 1)
    os._exit(1)


def _train_task(task: Task) -> None:
    with contextlib.suppress(FileNotFoundError):  # only relative paths need it, and the fingerprints verify those
        os.chdir(task.working_directory)
    sys.path += [path for path in task.module_paths if path not in sys.path]
    run, trainer = RunDirectory(task.run_path), import_trainer()
    # This waits for the process of an interrupted sweep, which may not have exited yet.
    with FileLock(run.path.with_name(f".{run.path.name}.lock")):
        if run.evaluation_path.exists():
            return
        for name, fingerprint in compute_fingerprints(task.config).items():
            if fingerprint != task.fingerprints[name]:
                raise FarkleError(f"{name} has changed since the sweep started. Restore it, or choose another --out.")
        with run.lock(task.config, resume=run.config_path.exists()):
            if task.warm_start:
                task.warm_start.save(run.warm_start_path)
        trainer.train(task.config, run.path, resume=True, show_progress=True)
