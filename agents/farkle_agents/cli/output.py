"""Printing results, and writing output files."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farkle_env._utils import escape_control_characters

if TYPE_CHECKING:
    from farkle_agents.evaluation.replies import ReplyStatistics


def redirect_stdout_to_stderr() -> AbstractContextManager[Any]:
    """Return a context that redirects what agents print to standard error, so that it cannot corrupt the results."""
    return redirect_stdout(sys.stderr)


def bind_stdout[Value](print_value: Callable[[Value], None]) -> Callable[[Value], None]:
    """Return a callback that prints to the current standard output, even inside `redirect_stdout_to_stderr`."""
    stdout = sys.stdout

    def print_and_flush(value: Value) -> None:
        with redirect_stdout(stdout):
            print_value(value)
        stdout.flush()

    return print_and_flush


@contextmanager
def write_files_after(*outputs: tuple[Path | None, Callable[[Path], None]]) -> Iterator[None]:
    """Write output files after the block has printed the results, even if printing or another file fails.

    Args:
        *outputs: Pairs of a path, or None to skip it, and the function that writes it.

    Raises:
        OSError: If any file could not be written. The message names each of them.
    """
    try:
        yield
        sys.stdout.flush()
    finally:
        failures = []
        for path, write in outputs:
            try:
                if path:
                    with redirect_stdout_to_stderr():
                        write(path)
            except OSError as error:
                failures.append(f"cannot write {path}: {error.strerror or error}")
        if failures:
            raise OSError("; ".join(failures))


def print_escaped(text: str) -> None:
    """Print one line that may contain user-provided names, with its control characters escaped."""
    print(escape_control_characters(text))


def print_replies(replies: Mapping[str, ReplyStatistics]) -> None:
    """Print the unusable-reply rate of each text agent or task in `replies`, with examples."""
    for name, statistics in replies.items():
        print()
        print_escaped(f"{name}: {statistics.get_summary()}")
        for example in statistics.examples:
            print_escaped(f"  {example.text!r}: {example.error}")


def print_json(data: Any) -> None:
    """Print `data` as indented, standard JSON."""
    print(json.dumps(data, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with all columns but the first right-aligned. Lines are never truncated or wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, justify="right" if index else "left") for index, title in enumerate(header))
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    Console(width=1_000).print(table)
