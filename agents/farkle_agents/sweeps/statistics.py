"""Statistics over the seeds of a setting, as recommended by Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

from farkle_env._numba import Array

type Interval = tuple[float, float]

RELIABLE_SEED_COUNT = 10
"""The number of seeds below which the results state that the intervals are too narrow."""
_RESAMPLE_COUNT = 10_000
_BATCH_SIZE = 1_000  # limits the memory of the pairwise comparisons


def _compute_iqm(scores: Array, axis: int = -1) -> Any:
    return stats.trim_mean(scores, 0.25, axis=axis)


def _compute_improvement_probability(first: Array, second: Array, axis: int = -1) -> Any:
    first, second = np.moveaxis(first, axis, -1), np.moveaxis(second, axis, -1)
    return (1 + np.sign(first[..., :, None] - second[..., None, :]).mean(axis=(-2, -1))) / 2


def _estimate_with_bootstrap(statistic: Callable[..., Any], *scores: Sequence[float]) -> tuple[float, Interval | None]:
    """Return the statistic and its 95% percentile interval, which is None if the resamples cannot vary."""
    samples = [np.sort(np.asarray(sample, float)) for sample in scores]
    estimate = float(statistic(*samples))
    if min(map(len, samples)) < 2:
        return estimate, None
    lower, upper = stats.bootstrap(
        samples, statistic, n_resamples=_RESAMPLE_COUNT, batch=_BATCH_SIZE, method="percentile", rng=0
    ).confidence_interval
    return estimate, (float(lower), float(upper)) if lower < upper else None


def estimate_iqm(scores: Sequence[float]) -> tuple[float, Interval | None]:
    """Return the mean without the lowest and the highest `len(scores) // 4` scores, and its interval."""
    return _estimate_with_bootstrap(_compute_iqm, scores)


def estimate_improvement(first: Sequence[float], second: Sequence[float]) -> tuple[float, Interval | None]:
    """Return the probability that a score of `first` exceeds one of `second`, and its interval. A tie counts half."""
    return _estimate_with_bootstrap(_compute_improvement_probability, first, second)


def compute_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the two-sided p-value of the exact Mann-Whitney U test, which is valid for any number of scores."""
    return float(stats.mannwhitneyu(first, second, method="exact").pvalue)
