"""The learning curve, as CSV and PNG."""

import csv
import io
from pathlib import Path

from matplotlib.figure import Figure

from farkle_agents.evaluation.formatting import format_value, get_metric_name
from farkle_env._utils import open_atomically, write_atomically

type CurveRow = dict[str, float]
"""`steps`, `seconds` and `training`; then `adjusted`, `low`, `high` and `regret` if solved, or else `unadjusted`."""


def _select_column(row: CurveRow, players: int) -> tuple[str, str]:
    """Return the most informative column of `row`, and its label."""
    metric = get_metric_name(players == 1)
    if "adjusted" in row:
        return "adjusted", f"adjusted {metric}" + " against optimal" * (players > 1)
    if "unadjusted" in row:
        return "unadjusted", metric + " against max-score" * (players > 1)
    return "training", f"{metric} in training episodes"


def format_latest_result(rows: list[CurveRow], players: int) -> str:
    """Describe the last row, if there is one."""
    if not rows:
        return ""
    column, label = _select_column(rows[-1], players)
    return f"{label}: {format_value(rows[-1][column], players == 1)}"


def write_curve(directory: Path, rows: list[CurveRow], players: int, optimal_value: float | None) -> None:
    """Write curve.csv and curve.png. `optimal_value` is the optimal policy's result, or None if it is unknown."""
    columns, text = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(directory / "curve.csv", text.getvalue())

    data = {column: [row.get(column, float("nan")) for row in rows] for column in columns}
    data["steps"] = [steps / 1e6 for steps in data["steps"]]
    column, label = _select_column(rows[-1], players)
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(data["steps"], data[column], marker=".")
    axes.set(xlabel="million steps", ylabel=label)
    axes.grid(alpha=0.3)
    if column == "adjusted" and optimal_value is not None:
        axes.fill_between(data["steps"], data["low"], data["high"], alpha=0.25, label="95% interval")
        axes.axhline(optimal_value, color="black", linestyle="--", linewidth=1, label="optimal")
        axes.legend(loc="lower right")
    with open_atomically(directory / "curve.png") as file:
        figure.savefig(file, format="png", dpi=110)
