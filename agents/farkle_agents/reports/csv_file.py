"""CSV files whose text cells stay text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from farkle_env._utils import escape_control_characters, write_atomically


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `path` atomically."""
    escaped_rows = ([_escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    # Quoting keeps a name in one cell in locales whose separator is a semicolon.
    csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows([header, *escaped_rows])
    write_atomically(path, buffer.getvalue())
