"""Text formats of the metric: the win rate or, in solo play, the score in points."""

import math

from farkle_agents.evaluation.evaluator import MetricEstimate


def get_metric_name(solo: bool, solo_name: str = "mean score") -> str:
    """Return the metric's name for headings: `solo_name` in solo play, and otherwise "win rate"."""
    return solo_name if solo else "win rate"


def format_value(value: float, solo: bool, extra_digits: int = 0) -> str:
    """Format a value or a regret: points with 1 decimal, or a win rate with 4, plus `extra_digits`."""
    return f"{value:,.{(1 if solo else 4) + extra_digits}f}"


def format_percentage(fraction: float | None) -> str:
    """Return `fraction` as a percentage with one decimal, or "-" for None."""
    return "-" if fraction is None else f"{fraction:.1%}"


def format_estimate(estimate: MetricEstimate | None, solo: bool) -> str:
    """Return "mean [lower bound, upper bound]", with "?" for an infinite bound, or "-" for None."""
    if estimate is None:
        return "-"
    lower, upper = (format_value(bound, solo) if math.isfinite(bound) else "?" for bound in estimate.interval)
    return f"{format_value(estimate.mean, solo)} [{lower}, {upper}]"
