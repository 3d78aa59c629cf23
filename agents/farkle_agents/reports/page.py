"""Rendering the HTML report. It has no scripts or external resources, and the template escapes every name."""

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from farkle_agents.evaluation import formatting
from farkle_agents.evaluation.evaluator import Evaluation
from farkle_agents.evaluation.ratings import Standing
from farkle_agents.evaluation.regret import RegretStatistics
from farkle_env._utils import escape_control_characters
from farkle_env.core import POINT_UNIT

_MIN_BIN_SAMPLES = 5


def _compute_axis_percentages(standings: Sequence[Standing], forfeits: Container[str]) -> Any:
    """Map each rating and its bounds to percentages of an axis that spans the agents that did not forfeit."""
    values = [(standing.rating, *standing.interval) for standing in standings]
    bounds = [bound for each in standings if each.agent not in forfeits for bound in each.interval]
    bounds = list(filter(math.isfinite, bounds)) or [0]
    return (100 * (np.array(values) - min(bounds)) / (np.ptp(bounds) or 1)).clip(0, 100).round(2).tolist()


def _compute_bank_rates(regret: RegretStatistics) -> list[list[tuple[int, int, float]]]:
    """Return the row, column and bank rate of each bin with enough samples, for the agent and the optimal policy."""
    totals, *bank_counts = regret.banking
    bins = np.argwhere(totals >= _MIN_BIN_SAMPLES).tolist()
    return [[(y, x, round(counts[y, x] / totals[y, x], 2)) for y, x in bins] for counts in bank_counts]


def render_page(template: str = "page.html", /, **context: Any) -> str:
    """Render `template` with `context`. The `result` of page.html is an `Evaluation` or a `TournamentResult`."""
    environment = Environment(
        loader=PackageLoader("farkle_agents.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters.update(axis_percentages=_compute_axis_percentages, bank_rates=_compute_bank_rates)
    return environment.get_template(template).render(context, formatting=formatting, point_unit=POINT_UNIT)


def render_evaluation_page(evaluation: Evaluation) -> str:
    """Return the HTML report of `evaluation`."""
    regrets = [result.regret for result in evaluation.results if result.regret]
    return render_page(
        title=f"Farkle evaluation of {evaluation.agent}",
        result=evaluation,
        games=evaluation.results[0].games,
        seat_estimates={f"against {result.opponent}": result.by_seat for result in evaluation.results},
        regrets={evaluation.agent: sum(regrets, RegretStatistics.create_empty())} if regrets else {},
    )
