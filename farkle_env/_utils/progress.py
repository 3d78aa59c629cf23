"""Progress bars and notices. They go to stderr, so that stdout contains only results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class ProgressCallback(Protocol):
    """Updates a progress bar."""

    def __call__(self, completed: float, note: str = "") -> None:
        """Report the total amount of work `completed`, with a `note` to display after the bar."""


def escape_control_characters(text: object) -> str:
    """Return `text` with non-printable characters escaped, to prevent terminal escape sequence injection."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text))


def print_notice(message: str) -> None:
    """Print `message` to stderr, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr)


@contextmanager
def track_progress(label: str, total: float, enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, which is displayed if `enabled` and stderr is a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda completed, note="": None
        return
    from rich import console, progress  # slow to import, and most runs display no bar

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(escape_control_characters(label), total=total, note="")
        yield lambda completed, note="": bar.update(task, completed=completed, note=note)
