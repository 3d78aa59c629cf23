"""A tournament's output directory: its settings, each finished chunk, and the checkpoints of the others."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farkle_agents.evaluation.match import MatchStatistics
from farkle_agents.output_paths import is_directory_unused, lock_directory
from farkle_agents.tournaments.checkpoints import Checkpoint, compute_next_key, read_chain
from farkle_agents.tournaments.entrants import Entrant
from farkle_env import FarkleError
from farkle_env._utils import write_atomically

CHUNK_FORMAT = 3
"""Format 2 adds the unforced decision counts, and format 3 the reply statistics and regret. All default to zero."""
MANIFEST_FORMAT = 2
"""Format 2 adds `specs`: the spec behind each agent's name, where the fingerprint does not identify it."""
_CORRUPTION_ERRORS = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class CheckpointFiles:
    """A `CheckpointStorage` with one subdirectory of `directory` for each unfinished chunk."""

    directory: Path

    def _get_task_directory(self, task_index: int) -> Path:
        return self.directory / f"{task_index:07d}.checkpoints"

    def write(self, task_index: int, key: str, text: str) -> None:
        """Write a checkpoint's file."""
        (directory := self._get_task_directory(task_index)).mkdir(exist_ok=True)
        write_atomically(directory / f"{key}.json", text)

    def read(self, task_index: int, key: str) -> str:
        """Read a checkpoint's file."""
        return (self._get_task_directory(task_index) / f"{key}.json").read_text()

    def delete(self, task_index: int) -> None:
        """Delete the task's checkpoints."""
        shutil.rmtree(self._get_task_directory(task_index), ignore_errors=True)


class Store:
    """The manifest and the chunk files of a tournament.

    Args:
        directory: The output directory, or True for one under runs/ that is named after the settings and entrants.
        settings: The JSON data of the settings that affect the results. Their order is part of that name.
        entrants: The tournament's agents.
    """

    def __init__(self, directory: Any, settings: dict[str, Any], entrants: list[Entrant]) -> None:
        settings = {**settings, "agents": {entrant.name: entrant.fingerprint for entrant in entrants}}
        digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        self.directory = Path("runs", f"tournament-{digest[:8]}") if directory is True else Path(directory)
        specs = {entrant.name: entrant.canonical_spec for entrant in entrants}
        self._manifest = {"format": MANIFEST_FORMAT, **settings, "specs": specs}
        self._manifest_path = self.directory / "tournament.json"
        self._chunk_directory = self.directory.absolute() / "chunks"  # a worker may have another working directory
        self.checkpoint_files = CheckpointFiles(self._chunk_directory)
        self._first_checkpoint_key = compute_next_key("", json.dumps({**settings, "move_seconds": None}))
        self._pickled = {entrant.name: entrant.fingerprint for entrant in entrants if entrant.has_pickle_fingerprint}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the directory and write the manifest. Raise a `FarkleError` if it holds anything but this tournament."""
        with lock_directory(self.directory, self._validate_directory):
            write_atomically(self._manifest_path, json.dumps(self._manifest, indent=2) + "\n")
            self._chunk_directory.mkdir(exist_ok=True)
            yield

    def _validate_directory(self) -> None:
        if is_directory_unused(self.directory):
            return
        try:
            changes = _find_changes(self._read_manifest(), self._manifest)
            changes += _find_changed_inputs(self.directory / "inputs.json")
        except (OSError, *_CORRUPTION_ERRORS):
            raise FarkleError(f"{self.directory} is already in use. Choose another --out.") from None
        if changes:
            raise FarkleError(f"{self.directory} holds another tournament: {'; '.join(changes)}. Choose another --out.")

    def _read_manifest(self) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(self._manifest_path.read_bytes())
        if stored["format"] == 1:
            # Its pickle hashes cannot be reproduced, so in-memory agents are matched by name.
            agents = {name: self._pickled.get(name, fingerprint) for name, fingerprint in stored["agents"].items()}
            stored |= {"format": MANIFEST_FORMAT, "agents": agents, "specs": self._manifest["specs"]}
        return stored

    def _get_chunk_path(self, index: int) -> Path:
        return self._chunk_directory / f"{index:07d}.json"

    def read_checkpoints(self, index: int) -> tuple[list[Checkpoint], str]:
        """Return the checkpoints of the task at `index`, and the key of the next one."""
        return read_chain(self.checkpoint_files, index, self._first_checkpoint_key)

    def write_chunk(self, index: int, chunk: MatchStatistics) -> None:
        """Write the statistics of the task at `index`, and delete its checkpoints."""
        write_atomically(self._get_chunk_path(index), json.dumps({"format": CHUNK_FORMAT, "tally": chunk.to_dict()}))
        self.checkpoint_files.delete(index)

    def read_chunk(self, index: int) -> MatchStatistics | None:
        """Return a chunk's statistics, or None if it has to be played: it is missing, corrupt or a forfeit."""
        try:
            return MatchStatistics.from_dict(json.loads(self._get_chunk_path(index).read_bytes())["tally"])
        except (FileNotFoundError, *_CORRUPTION_ERRORS):
            return None


def _find_changed_inputs(path: Path) -> list[str]:
    """Check the SHA-256 digests of agents' data files, which a directory from release 0.1 may list in `path`."""
    digests = json.loads(path.read_bytes())["files"] if path.exists() else {}
    return [
        f"{name} has changed"
        for name, digest in digests.items()
        if Path(name).is_file() and hashlib.sha256(Path(name).read_bytes()).hexdigest() != digest
    ]


def _find_changes(stored: dict[str, Any], expected: dict[str, Any]) -> list[str]:
    # The timeout affects only forfeits, which are not stored.
    changes = [
        f"{key} was {stored.get(key)} and is {value}"
        for key, value in expected.items()
        if key not in ("agents", "specs", "move_seconds") and stored.get(key) != value
    ]
    if list(stored["agents"]) != list(expected["agents"]):
        return [*changes, f"the agents were {', '.join(stored['agents'])}"]
    return changes + [
        f"{name} has changed"
        for name in expected["agents"]
        if any(stored[key][name] != expected[key][name] for key in ("agents", "specs"))
    ]
