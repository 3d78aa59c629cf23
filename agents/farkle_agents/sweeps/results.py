"""The results of a sweep, computed from the files of its runs."""

import csv
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from farkle_agents.evaluation.formatting import format_value
from farkle_agents.evaluation.serialization import Serializable
from farkle_agents.sweeps.grid import Setting
from farkle_agents.sweeps.statistics import RELIABLE_SEED_COUNT, compute_p_value, estimate_improvement, estimate_iqm
from farkle_agents.sweeps.store import Store
from farkle_agents.training.config import TrainConfig
from farkle_agents.training.run_directory import RunDirectory
from farkle_env import FarkleError

RESULTS_FORMAT = 1
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class CurvePoint:
    """A setting's learning curve at one checkpoint.

    Attributes:
        steps: The number of environment steps.
        seconds: The mean training time up to this checkpoint.
        iqm: The interquartile mean over the seeds.
        interval: Its 95% bootstrap interval, or None.
    """

    steps: int
    seconds: float
    iqm: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class SettingResult:
    """The finished runs of one setting.

    Attributes:
        name: The overrides that distinguish it from the other settings, as text.
        overrides: The value of each key of the grid.
        players: The player count.
        metric: What the scores measure, or None if no run has finished.
        seeds: The seed of each finished run.
        runs: The directory of each, which is also an agent name.
        scores: The final score of each.
        iqm: The interquartile mean of `scores`, or None if no run has finished.
        interval: The 95% bootstrap interval of `iqm`, or None without two different scores.
        curve_metric: What the curve measures, or None if no run has finished.
        curve: The learning curve.
    """

    name: str
    overrides: dict[str, Any]
    players: int
    metric: str | None = None
    seeds: list[int] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    iqm: float | None = None
    interval: tuple[float, float] | None = None
    curve_metric: str | None = None
    curve: list[CurvePoint] = field(default_factory=list)

    def format_score(self, score: float | None) -> str:
        """Return `score` as text in the setting's unit, or "-" for None."""
        return "-" if score is None else format_value(score, self.players == 1)

    def format_interval(self) -> str:
        """Return `interval` as text, or "-" for None."""
        return "[{}, {}]".format(*map(self.format_score, self.interval)) if self.interval else "-"


@dataclass(frozen=True)
class SettingComparison:
    """Two settings with the same metric.

    Attributes:
        first: The index of a setting.
        second: The index of a later setting.
        probability: The probability of improvement: that a run of `first` scores more than a run of `second`.
        interval: Its 95% bootstrap interval. None if a setting has one seed, or if no resample differs.
        p_value: The two-sided p-value of the exact Mann-Whitney U test, not corrected for multiple comparisons.
        significant: Whether `p_value` is below 0.05.
    """

    first: int
    second: int
    probability: float
    interval: tuple[float, float] | None
    p_value: float
    significant: bool


@dataclass(frozen=True)
class RunFailure:
    """A run without a score.

    Attributes:
        setting: The index of its setting.
        seed: Its seed.
        run: Its directory. Its log has the same path, with the suffix `.log`.
        cause: The error message.
    """

    setting: int
    seed: int
    run: str
    cause: str


@dataclass(frozen=True)
class SweepResult(Serializable):
    """The return value of `sweep`.

    Attributes:
        directory: The output directory.
        settings: One result for each setting, in the order of the grid.
        comparisons: One for each pair of settings that have the same metric.
        failures: The runs that failed, which no statistic includes.
        warnings: The reasons to distrust the statistics.
    """

    format: int = field(default=RESULTS_FORMAT, init=False, repr=False)
    directory: str
    settings: list[SettingResult]
    comparisons: list[SettingComparison]
    failures: list[RunFailure]
    warnings: list[str]


@dataclass(frozen=True)
class _RunResult:
    path: str
    metric: str
    score: float
    curve_metric: str
    curve: list[tuple[int, float, float]]  # steps, seconds and value


def _read_run(run: RunDirectory, config: TrainConfig) -> _RunResult:
    if changes := config.list_changes(run.read_config(), strict=True):
        raise FarkleError(f"its config.yaml is not the sweep's: {changes[0]}. Move the run away to train it again.")
    is_solo = config.players == 1
    name = "mean score" if is_solo else "win rate"
    try:
        match = json.loads(run.evaluation_path.read_bytes())["results"][-1]  # against the strongest opponent
        score = float(match.get("adjusted", match)["mean_score" if is_solo else "win_share"])
        metric = "adjusted " * ("adjusted" in match) + name + f" against {match['opponent']}" * (not is_solo)
        rows = list(csv.DictReader((run.path / "curve.csv").read_text().splitlines()))
        column = next(name for name in ("adjusted", "unadjusted", "training") if all(row.get(name) for row in rows))
        curve = [(int(row["steps"]), float(row["seconds"]), float(row[column])) for row in rows]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FarkleError(f"its results are corrupt ({error!r}). Delete its evaluation.json to restore them.") from None
    curve_metric = f"{name} in training episodes" if column == "training" else metric
    return _RunResult(str(run.path), metric, score, curve_metric, curve)


def _summarize_setting(setting: Setting, runs: dict[int, _RunResult]) -> SettingResult:
    identity = setting.name, setting.overrides, setting.config.players
    if not runs:
        return SettingResult(*identity)
    results, curve = list(runs.values()), []
    for points in zip(*(run.curve for run in results), strict=False):
        steps, seconds, values = zip(*points, strict=True)
        curve.append(CurvePoint(steps[0], round(sum(seconds) / len(seconds), 2), *estimate_iqm(values)))
    paths, scores = [run.path for run in results], [run.score for run in results]
    metric, curve_metric = results[0].metric, results[0].curve_metric
    return SettingResult(*identity, metric, list(runs), paths, scores, *estimate_iqm(scores), curve_metric, curve)


def compare_settings(settings: list[SettingResult]) -> list[SettingComparison]:
    """Compare each pair of settings that have the same metric."""
    comparisons = []
    for (first_index, first), (second_index, second) in itertools.combinations(enumerate(settings), 2):
        if first.metric and first.metric == second.metric:
            probability, interval = estimate_improvement(first.scores, second.scores)
            p_value = compute_p_value(first.scores, second.scores)
            is_significant = p_value < SIGNIFICANCE_LEVEL
            comparisons.append(
                SettingComparison(first_index, second_index, probability, interval, p_value, is_significant)
            )
    return comparisons


def _list_warnings(settings: list[SettingResult], failure_count: int) -> list[str]:
    seed_count = min((len(setting.scores) for setting in settings if setting.scores), default=RELIABLE_SEED_COUNT)
    warnings = []
    if seed_count == 1:
        warnings.append("One seed gives no interval.")
    elif seed_count < RELIABLE_SEED_COUNT:
        # A bootstrap interval lies within the range of the scores, which misses their median with this probability.
        bound = f": they cover the true value at most {1 - 2 ** (1 - seed_count):.0%} of the time" * (seed_count < 5)
        warnings.append(f"With {seed_count} seeds, the 95% intervals are too narrow{bound}.")
    if seed_count < 4 and len(settings) > 1:
        warnings.append("A difference between two settings can be significant only with about 4 seeds each or more.")
    if failure_count:
        warnings.append(f"The statistics omit {failure_count} failed run(s), which may favor unstable settings.")
    return warnings


def summarize_sweep(
    store: Store, settings: list[Setting], seeds: range, causes: Mapping[tuple[int, int], str]
) -> SweepResult:
    """Read every run. `causes` has the error message of each failed one, by its setting's index and its seed."""
    results, failures = [], []
    for index, setting in enumerate(settings):
        runs = {}
        for seed in seeds:
            run, cause = store.get_run(index, seed), causes.get((index, seed))
            try:
                if cause is None:
                    runs[seed] = _read_run(run, setting.config.apply_overrides({"seed": seed}))
            except FarkleError as error:
                cause = str(error)
            if cause is not None:
                failures.append(RunFailure(index, seed, str(run.path), cause))
        results.append(_summarize_setting(setting, runs))
    warnings = _list_warnings(results, len(failures))
    return SweepResult(str(store.directory), results, compare_settings(results), failures, warnings)
