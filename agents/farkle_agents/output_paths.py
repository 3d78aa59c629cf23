"""Output paths: validation before work starts, and directories that one process locks at a time."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from farkle_env import FarkleError
from farkle_env._utils import TEMPORARY_FILE_PATTERN

_LOCK_NAME = ".lock"
_STAGING_PREFIX = ".farkle-staging-"


def is_directory_unused(directory: Path) -> bool:
    """Return whether `directory` is absent, or contains only a lock and temporary files."""
    if not directory.is_dir():
        return not directory.exists()
    return all(entry.name == _LOCK_NAME or entry.match(TEMPORARY_FILE_PATTERN) for entry in directory.iterdir())


@contextmanager
def lock_directory(directory: Path, validate: Callable[[], None]) -> Iterator[None]:
    """Create and lock an output directory, and delete the temporary files that a killed process left in it.

    The lock is the operating system's, so it is released when its process is killed. `validate` raises if the
    directory's content is unusable. It runs before anything is created, and again under the lock.

    Raises:
        FarkleError: If the directory is not writable, or another process holds the lock.
    """
    from filelock import FileLock, Timeout  # slow to import

    validate()
    validate_output_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK_NAME)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FarkleError(f"another process is writing to {directory}. Wait, or choose another --out.") from None
    try:
        validate()
        for temporary_path in directory.rglob(TEMPORARY_FILE_PATTERN):
            temporary_path.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Create a hidden directory under `parent`, which is deleted afterwards unless the block has renamed it.

    Staging directories that killed processes left under `parent` are deleted. A lock protects those still in use.
    """
    from filelock import FileLock  # slow to import

    for lock_path in parent.glob(f"{_STAGING_PREFIX}*/{_LOCK_NAME}"):
        with suppress(OSError), FileLock(lock_path, timeout=0):  # filelock's Timeout is an OSError
            shutil.rmtree(lock_path.parent)
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as root, FileLock(Path(root, _LOCK_NAME)):
        (directory := Path(root, "content")).mkdir()
        yield directory


def validate_output_directory(directory: Path) -> None:
    """Verify that `directory` is writable or can be created, without creating it.

    Raises:
        FarkleError: If no file can be created in its nearest existing ancestor.
    """
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise FarkleError(f"cannot write to {directory}: {error.strerror} ({ancestor}). Choose another path.") from None


def validate_output_files(paths: Mapping[str, Path | None]) -> None:
    """Verify that each path is new, writable and distinct from the others.

    Each file is created and then deleted, so that the file system decides on permissions, links and letter case.

    Args:
        paths: The output path of each command-line option, or None where the option is not given.

    Raises:
        FarkleError: If a path is not usable. The message names its option.
    """
    created: dict[str, Path] = {}
    with ExitStack() as cleanup:
        for option, path in paths.items():
            if path is None:
                continue
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                for other_option, other_path in created.items():
                    if path.exists() and path.samefile(other_path):
                        raise FarkleError(
                            f"{other_option} and {option} name the same file, {path}. Give each its own path."
                        ) from None
                raise FarkleError(f"{option}: {path} already exists. Choose another name.") from None
            except OSError as error:
                raise FarkleError(f"{option}: cannot create {path}: {error.strerror}. Choose another path.") from None
            cleanup.callback(path.unlink)
            created[option] = path
