"""Means with 95% confidence intervals, from moments that are additive across chunks of games."""

import math
from typing import Any, NamedTuple

import numpy as np

from farkle_env._numba import Array

FOLD_COUNT = 2
_COUNT, _RESULT, _VARIATE = range(3)

# The tails that the intervals allow for. test_interval_coverage.py checks the resulting coverage and width.
_REGRET_OUTLIER_SHARE = 0.07
_REGRET_OUTLIER_POINTS = 25
_SCORE_OUTLIER_POINTS = 2_000
_SCORE_SKEWNESS = 3
_MIN_VARIANCE_SAMPLES = 30
"""With fewer samples, the sample variance is too noisy to justify an effective sample size above their count."""


class Estimate(NamedTuple):
    """A mean with its 95% confidence interval."""

    mean: float
    interval: tuple[float, float]
    variance: float
    """The estimated variance of `mean`. It weights a match in the ratings; `interval` also allows for skew."""


def add_fields[Statistics](first: Statistics, second: Statistics, **overrides: Any) -> Statistics:
    """Add two dataclass instances field by field, except the fields given in `overrides`."""
    sums = {name: value + getattr(second, name) for name, value in vars(first).items() if name not in overrides}
    return type(first)(**sums, **overrides)


def compute_moments(results: Array, control_variates: Array, strata: Array, folds: Array, stratum_count: int) -> Array:
    """Sum the outer products of (1, result, control variate), into an array of shape (strata, folds, 3, 3)."""
    rows = np.stack([np.ones(len(results)), results, control_variates], axis=1)
    moments = np.zeros((stratum_count, FOLD_COUNT, 3, 3))
    np.add.at(moments, (strata, folds), rows[:, :, None] * rows[:, None, :])
    return moments


def count_samples(moments: Array) -> int:
    """Return the number of samples in `moments`."""
    return int(moments[..., _COUNT, _COUNT].sum())


def _fit_variate_coefficients(moments: Array) -> Array:
    """Return each fold's control variate coefficient, cross-fitted on the other fold so that it adds no bias."""
    totals = moments[..., _COUNT, :]
    centered = moments - totals[..., :, None] * totals[..., None, :] / np.maximum(totals[..., :1, None], 1)
    _, covariance, variance = centered[..., _VARIATE].sum(axis=0).T
    return np.asarray(np.clip(covariance / np.maximum(variance, 1e-12), 0, 1)[::-1])


def _compute_mean_and_variance(moments: Array, adjusted: bool) -> tuple[float, float]:
    """Return the stratified mean and its variance, with equal weights for the non-empty strata."""
    moments = moments[moments[..., _COUNT, _COUNT].sum(axis=1) > 0]
    weights = np.zeros((FOLD_COUNT, 3))
    weights[:, _RESULT] = 1
    if adjusted:
        weights[:, _VARIATE] = -_fit_variate_coefficients(moments)
    counts = moments[..., _COUNT, _COUNT].sum(axis=1)
    means = np.einsum("sfi,fi->s", moments[..., _COUNT, :], weights) / counts
    if counts.min() < 2:
        return float(means.mean()), math.inf
    variances = (np.einsum("sfij,fi,fj->s", moments, weights, weights) - counts * means**2).clip(min=0) / (counts - 1)
    return float(means.mean()), float((variances / counts).sum() / len(counts) ** 2)


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t distribution."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(max(degrees_of_freedom, 1), 0.975))


def _compute_margin(base_margin: float, outlier_size: float, sample_count: int) -> float:
    """Widen one side of an interval to allow for rare outliers that the sample may have missed."""
    # Outliers that shift the mean by `margin` add about margin * outlier_size to the variance of one sample. As in
    # Wilson's interval, each candidate mean is tested with the variance that it implies, which gives a quadratic:
    # margin**2 = base_margin**2 + z**2 * margin * outlier_size / sample_count.
    offset = compute_t_quantile(math.inf) ** 2 * outlier_size / (2 * sample_count)
    return offset + math.hypot(offset, base_margin)


def estimate_mean(moments: Array, solo: bool, adjusted: bool = False) -> Estimate:
    """Estimate a win rate or, in solo play, a mean score.

    Args:
        moments: The output of `compute_moments`, of shape (strata, folds, 3, 3).
        solo: Whether the results are scores in points, rather than shares of the win.
        adjusted: Whether to subtract the control variate.

    Returns:
        The estimate. A win rate is clipped to [0, 1], and the interval of a single score is infinite.
    """
    count, (mean, variance) = count_samples(moments), _compute_mean_and_variance(moments, adjusted)
    if not solo:
        return _estimate_win_rate(mean, variance, count, adjusted)
    coefficients = _fit_variate_coefficients(moments) if adjusted else np.zeros(FOLD_COUNT)
    return _estimate_score(mean, variance, count, coefficients)


def _estimate_score(mean: float, variance: float, count: int, coefficients: Array) -> Estimate:
    """Use Student's interval, widened for skew and for rare outliers."""
    if math.isinf(variance):
        return Estimate(mean, (-math.inf, math.inf), variance)
    base_margin = compute_t_quantile(count - 1) * math.sqrt(variance)
    skew_size = _SCORE_SKEWNESS * math.sqrt(variance * count)
    # Regret is skewed downwards and the raw score upwards. The control variate's coefficient mixes the two.
    lower_margin = _compute_margin(base_margin, coefficients.max() * (skew_size + _REGRET_OUTLIER_POINTS), count)
    upper_margin = _compute_margin(base_margin, (1 - coefficients.min()) * (skew_size + _SCORE_OUTLIER_POINTS), count)
    return Estimate(mean, (float(mean - lower_margin), float(mean + upper_margin)), variance)


def estimate_bounded_mean(samples: Array, max_value: float) -> Estimate:
    """Estimate the mean of `samples` in [0, `max_value`], with an interval that allows for outliers at both bounds."""
    count, mean, variance = len(samples), float(samples.mean()), float(samples.var(ddof=1)) / len(samples)
    base_margin = compute_t_quantile(count - 1) * math.sqrt(variance)
    lower_bound = max(mean - _compute_margin(base_margin, mean, count), 0.0)
    upper_bound = min(mean + _compute_margin(base_margin, max_value - mean, count), max_value)
    return Estimate(mean, (lower_bound, float(upper_bound)), variance)


def compute_binomial_interval(share: float, sample_size: float) -> tuple[float, float]:
    """Compute the 95% Clopper-Pearson interval of a proportion.

    Args:
        share: The observed proportion, from 0 to 1.
        sample_size: The number of Bernoulli trials. An effective sample size may be fractional.

    Returns:
        The lower and upper bounds.
    """
    from scipy.special import betaincinv  # slow to import

    successes, failures = share * sample_size, (1 - share) * sample_size
    lower_bound = betaincinv(successes, failures + 1, 0.025) if successes else 0
    upper_bound = betaincinv(successes + 1, failures, 0.975) if failures else 1
    return float(lower_bound), float(upper_bound)


def _estimate_win_rate(mean: float, variance: float, count: int, adjusted: bool) -> Estimate:
    """Use the Clopper-Pearson interval at the effective sample size, widened for rare large regrets if `adjusted`."""
    share = min(max(mean, 0.0), 1.0)
    # The variance of one outlier is added, which bounds the effective sample size when all samples are equal.
    variance += ((0.05 if adjusted else 0.5) / count) ** 2
    effective_sample_size = share * (1 - share) / variance
    if not effective_sample_size or (count < _MIN_VARIANCE_SAMPLES and effective_sample_size > count):
        effective_sample_size, variance = count, max(share * (1 - share), 1 / count) / count
    lower_bound, upper_bound = compute_binomial_interval(share, effective_sample_size)
    if adjusted:
        # Either side can hide a large regret: the agent's lowers the mean, and the opponent's raises it.
        lower_bound = max(share - _compute_margin(share - lower_bound, _REGRET_OUTLIER_SHARE, count), 0.0)
        upper_bound = min(share + _compute_margin(upper_bound - share, _REGRET_OUTLIER_SHARE, count), 1.0)
    return Estimate(share, (lower_bound, upper_bound), variance)
