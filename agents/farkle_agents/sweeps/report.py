"""The output files of a sweep: JSON, CSV and the HTML report."""

import io
import json
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from farkle_agents.reports.csv_file import write_csv
from farkle_agents.reports.page import render_page
from farkle_agents.sweeps.results import SettingResult, SweepResult
from farkle_env._utils import write_atomically

_NO_INTERVAL = ("", "")
_LINE_STYLES = ("solid", "dashed", "dotted")


def _get_color(index: int) -> str:
    return to_hex(matplotlib.colormaps["tab10"](index % 10))


def _render_svg(figure: Figure) -> str:
    """Return an element to inline. Figures contain no user-provided text, so it needs no escaping."""
    with matplotlib.rc_context({"svg.hashsalt": "farkle", "svg.fonttype": "path"}):
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + text.getvalue().partition("<svg")[2]


def _plot_curves(settings: dict[int, SettingResult]) -> str:
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    for index, setting in settings.items():
        rows = [(point.steps, point.iqm, *(point.interval or (point.iqm, point.iqm))) for point in setting.curve]
        steps, iqms, lower, upper = np.reshape(rows, (-1, 4)).T
        style = _LINE_STYLES[index // 10 % len(_LINE_STYLES)]
        axes.plot(steps, iqms, color=_get_color(index), linestyle=style, marker=".", label=str(index))
        axes.fill_between(steps, lower, upper, color=_get_color(index), alpha=0.2, linewidth=0)
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(alpha=0.3)
    figure.legend(title="setting", loc="outside right upper", ncols=1 + len(settings) // 15, frameon=False)
    return _render_svg(figure)


def _plot_scores(settings: dict[int, SettingResult]) -> str:
    figure = Figure(figsize=(10, 0.7 + 0.35 * len(settings)), layout="constrained")
    axes = figure.subplots()
    for row, (index, setting) in enumerate(settings.items()):
        color = _get_color(index)
        if setting.interval:
            lower, upper = setting.interval
            axes.barh(row, upper - lower, 0.6, lower, color=color, alpha=0.3)
        axes.plot(np.full(2, setting.iqm), [row - 0.3, row + 0.3], color="black")
        axes.plot(setting.scores, [row] * len(setting.scores), ".", color=color)
    axes.use_sticky_edges = False
    axes.set(
        yticks=range(len(settings)), yticklabels=list(settings), ylim=(len(settings) - 0.5, -0.5), ylabel="setting"
    )
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="x", alpha=0.3)
    return _render_svg(figure)


def _group_settings(result: SweepResult, metrics: Iterable[str | None]) -> dict[str, dict[int, SettingResult]]:
    """Group the settings that have results by their entry in `metrics`, and then by index."""
    groups: dict[str, dict[int, SettingResult]] = {}
    for index, metric in enumerate(metrics):
        if metric:
            groups.setdefault(metric, {})[index] = result.settings[index]
    return groups


def _render_report(result: SweepResult) -> str:
    score_groups = _group_settings(result, (setting.metric for setting in result.settings))
    curve_groups = _group_settings(result, (setting.curve_metric for setting in result.settings))
    cells = {}
    for each in result.comparisons:
        cells[each.first, each.second] = each.probability, each.interval, each
        mirrored_interval = (1 - each.interval[1], 1 - each.interval[0]) if each.interval else None
        cells[each.second, each.first] = 1 - each.probability, mirrored_interval, each
    return render_page(
        "sweep.html",
        title="Farkle sweep",
        result=result,
        common_overrides={
            key: value
            for key, value in result.settings[0].overrides.items()
            if all((key, value) in setting.overrides.items() for setting in result.settings)
        },
        get_color=_get_color,
        score_groups=[(metric, settings, _plot_scores(settings)) for metric, settings in score_groups.items()],
        curves={metric: _plot_curves(settings) for metric, settings in curve_groups.items()},
        cells=cells,
    )


def write_sweep(result: SweepResult, directory: Path) -> None:
    """Write results.json, settings.csv, runs.csv, curves.csv, comparisons.csv and report.html into `directory`."""
    write_atomically(directory / "results.json", json.dumps(result.to_dict(), indent=2) + "\n")
    settings = list(enumerate(result.settings))
    write_csv(
        directory / "settings.csv",
        ["setting", "name", "metric", "seeds", "iqm", "low", "high"],
        (
            [i, each.name, each.metric, len(each.seeds), each.iqm, *(each.interval or _NO_INTERVAL)]
            for i, each in settings
        ),
    )
    run_rows = [
        [index, setting.name, *run, ""]
        for index, setting in settings
        for run in zip(setting.seeds, setting.runs, setting.scores, strict=True)
    ]
    run_rows += [
        [each.setting, result.settings[each.setting].name, each.seed, each.run, "", each.cause]
        for each in result.failures
    ]
    write_csv(directory / "runs.csv", ["setting", "name", "seed", "run", "score", "failure"], run_rows)
    write_csv(
        directory / "curves.csv",
        ["setting", "name", "metric", "steps", "seconds", "iqm", "low", "high"],
        (
            [i, each.name, each.curve_metric, point.steps, point.seconds, point.iqm, *(point.interval or _NO_INTERVAL)]
            for i, each in settings
            for point in each.curve
        ),
    )
    write_csv(
        directory / "comparisons.csv",
        ["first", "second", "probability", "low", "high", "p_value"],
        (
            [each.first, each.second, each.probability, *(each.interval or _NO_INTERVAL), each.p_value]
            for each in result.comparisons
        ),
    )
    write_atomically(directory / "report.html", _render_report(result))
