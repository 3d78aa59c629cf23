"""Path expansion and atomic file writes."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from farkle_env._utils.errors import FarkleError

TEMPORARY_FILE_PATTERN = f".*.{'[0-9a-f]' * 32}.part"
"""The glob pattern of the temporary files of `open_atomically`, which remain if their process is killed."""


def expand_user_path(name: str | os.PathLike[str]) -> Path:
    """Expand `~` in `name`. Raise `FarkleError` if the operating system rejects the path, which need not exist."""
    try:
        path = Path(name).expanduser()
        with suppress(FileNotFoundError, NotADirectoryError):
            path.lstat()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise FarkleError(f"{os.fspath(name)[:100]!r} is neither a known name nor a usable path: {cause}") from None
    return path


@contextmanager
def open_atomically(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that is renamed to `path` once it is complete and synced to disk.

    Args:
        path: The destination.
        overwrite: Whether to replace an existing file.

    Yields:
        The temporary file, open for binary writing.

    Raises:
        OSError: If writing fails, or `path` exists and `overwrite` is false. Its `filename` is `path`.
    """
    # The name is truncated to stay within the file system's limit of 255 bytes.
    temporary_path = path.parent / f".{path.name[:50]}.{uuid.uuid4().hex}.part"
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):  # must not mask the error that prevented its creation
            temporary_path.unlink()


def write_atomically(path: Path, content: bytes | str, *, overwrite: bool = True) -> None:
    """Write `content`, as UTF-8 if it is text, through `open_atomically`."""
    with open_atomically(path, overwrite=overwrite) as file:
        file.write(content.encode() if isinstance(content, str) else content)
