"""A sweep's output directory: its manifest, and a run directory for each setting and seed."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from farkle_agents.models.model_file import Model
from farkle_agents.output_paths import is_directory_unused, lock_directory
from farkle_agents.sweeps.grid import Setting
from farkle_agents.sweeps.tasks import compute_fingerprints
from farkle_agents.training.config import TrainConfig
from farkle_agents.training.run_directory import WARM_START_NAME, RunDirectory
from farkle_agents.training.warm_start import read_warm_start
from farkle_env import FarkleError
from farkle_env._utils import validate_format_version, write_atomically
from farkle_env.agents import AgentSpec

MANIFEST_FORMAT = 1


class Store:
    """The paths in a sweep directory, and the checks that keep two sweeps apart.

    Args:
        directory: The output directory, or None for one under runs/ that is named after the settings.
        settings: The sweep's settings.
        seed_count: The number of seeds of each setting.

    Attributes:
        fingerprints: A hash of each opponent's weights or source code, for each setting.
        warm_starts: The initial model of each setting, or None.

    Raises:
        FarkleError: If an opponent or a warm start is invalid.
    """

    def __init__(self, directory: Path | None, settings: list[Setting], seed_count: int) -> None:
        digest = hashlib.sha256("".join(setting.config.to_yaml() for setting in settings).encode()).hexdigest()
        self.directory = directory or Path("runs", f"sweep-{digest[:8]}")
        self._manifest_path = self.directory / "sweep.json"
        self._configs, self._seed_count = [setting.config for setting in settings], seed_count
        self.fingerprints = [compute_fingerprints(config) for config in self._configs]
        self.warm_starts = [
            read_warm_start(config, self._get_setting_path(index) / WARM_START_NAME)
            for index, config in enumerate(self._configs)
        ]

    def _get_setting_path(self, index: int) -> Path:
        return self.directory / f"setting-{index:02d}"

    def get_run(self, setting_index: int, seed: int) -> RunDirectory:
        """Return the directory of one run."""
        return RunDirectory(self._get_setting_path(setting_index) / f"seed-{seed}")

    @contextmanager
    def lock(self, resume: bool) -> Iterator[Path]:
        """Validate and lock the directory, and yield the absolute path of a token file that exists until the exit.

        A worker that sees the token shares the file system, and it stops its run when the token is deleted. The
        name is that of a temporary file, so that the next lock deletes the token of a killed process.
        """
        with lock_directory(self.directory, lambda: self._validate_directory(resume)):
            settings = [
                {"config": config.to_dict(), "fingerprints": fingerprints}
                for config, fingerprints in zip(self._configs, self.fingerprints, strict=True)
            ]
            manifest = {"format": MANIFEST_FORMAT, "seeds": self._seed_count, "settings": settings}
            write_atomically(self._manifest_path, json.dumps(manifest, indent=2) + "\n")
            for index, model in enumerate(self.warm_starts):
                self._get_setting_path(index).mkdir(exist_ok=True)
                if model:
                    model.save(self._get_setting_path(index) / WARM_START_NAME)
            token_path = self.directory.absolute() / f".token.{uuid.uuid4().hex}.part"
            token_path.touch()
            try:
                yield token_path
            finally:
                token_path.unlink(missing_ok=True)

    def _validate_directory(self, resume: bool) -> None:
        if is_directory_unused(self.directory):
            return
        try:
            change = next(self._iterate_changes(json.loads(self._manifest_path.read_bytes())), None)
        except FarkleError:
            raise
        except OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError:
            raise FarkleError(f"{self.directory} is already in use. Choose another --out.") from None
        if change:
            raise FarkleError(f"{self.directory} holds another sweep: {change}. Choose another --out.")
        python_names = [name for names in self.fingerprints for name in names if AgentSpec.parse(name).is_python]
        if python_names and not resume:
            raise FarkleError(
                f"{self.directory} holds runs against the Python agent {python_names[0]}. If no file that it reads "
                "has changed, pass --resume (resume=True) to reuse them. Otherwise choose another --out."
            )

    def _iterate_changes(self, manifest: Any) -> Iterator[str]:
        validate_format_version(self._manifest_path, manifest["format"], MANIFEST_FORMAT)
        if manifest["seeds"] > self._seed_count:
            yield f"seeds was {manifest['seeds']} and is {self._seed_count}, but may only increase"
        if len(manifest["settings"]) != len(self._configs):
            yield f"it has {len(manifest['settings'])} setting(s), not {len(self._configs)}"
        for index, (stored, config) in enumerate(zip(manifest["settings"], self._configs, strict=False)):
            yield from config.list_changes(TrainConfig.parse(stored["config"], str(self._manifest_path)), strict=True)
            for name, fingerprint in self.fingerprints[index].items():
                if stored["fingerprints"][name] != fingerprint:
                    yield f"{name} has changed"
            if (model := self.warm_starts[index]) and _has_source_changed(config, model):
                yield f"{config.warm_start} has changed"


def _has_source_changed(config: TrainConfig, stored: Model) -> bool:
    with suppress(FarkleError):  # the stored copy replaces a source that is missing
        if source := read_warm_start(config):
            return not all(
                np.array_equal(array, source.weights.get(name, ())) for name, array in stored.weights.items()
            )
    return False
