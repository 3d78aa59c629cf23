"""The output files of a finished tournament: JSON, CSV and the HTML report."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from farkle_agents.evaluation.evaluator import MetricEstimate
from farkle_agents.evaluation.replies import ReplyStatistics
from farkle_agents.evaluation.statistics import compute_binomial_interval
from farkle_agents.reports.csv_file import write_csv
from farkle_agents.reports.page import render_page
from farkle_agents.tournaments.results import TournamentResult
from farkle_env._utils import write_atomically


def _compute_head_to_head(result: TournamentResult) -> dict[tuple[str, str], tuple[float, MetricEstimate]]:
    """Return the first agent's fraction of each pair's wins, with its estimate in their last common match."""
    wins: defaultdict[tuple[str, str], float] = defaultdict(float)
    estimates = {}
    for match in result.matches:
        for agent, estimate in zip(match.agents, match.adjusted or match.unadjusted, strict=True):
            for opponent in set(match.agents) - {agent}:
                wins[agent, opponent] += estimate.mean / match.agents.count(agent)
                estimates[agent, opponent] = estimate
    return {(a, b): (wins[a, b] / n if (n := wins[a, b] + wins[b, a]) else 0.5, estimates[a, b]) for a, b in wins}


def _estimate_seat_win_rates(result: TournamentResult) -> dict[str, list[MetricEstimate]]:
    """Pool each agent's matches, in ranking order. The intervals are binomial, which is conservative with ties."""
    seat_means: dict[str, list[list[float]]] = {standing.agent: [] for standing in result.standings}
    for match in result.matches:
        for agent, means in zip(match.agents, match.by_seat, strict=True):
            seat_means[agent].append(means)
    estimates = {}
    for agent, rows in seat_means.items():
        if games := result.games // result.players * len(rows):
            rates = np.mean(rows, axis=0).clip(0, 1).tolist()
            estimates[agent] = [MetricEstimate(games, p, None, compute_binomial_interval(p, games)) for p in rates]
    return estimates


def write_tournament(result: TournamentResult, directory: Path) -> None:
    """Write results.json, standings.csv, matches.csv and report.html into `directory`."""
    write_atomically(directory / "results.json", json.dumps(result.to_dict(), indent=2) + "\n")

    causes = {forfeit.agent: forfeit.cause for forfeit in result.forfeits}
    reply_columns = ["unusable_reply_rate"] if result.replies else []

    def get_reply_cells(replies: ReplyStatistics | None) -> list[object]:
        return [replies.unusable_rate if replies else "" for _ in reply_columns]

    standing_rows = (
        [each.agent, each.rating, *each.interval, causes.get(each.agent, ""), *get_reply_cells(replies)]
        for each, replies in ((each, result.replies.get(each.agent)) for each in result.standings)
    )
    columns = ["agent", "rating", "low", "high", "forfeit", *reply_columns]
    write_csv(directory / "standings.csv", columns, standing_rows)

    match_rows = (
        [match_index, agent, estimate.games, estimate.mean, *estimate.interval]
        + ([match.adjusted[index].mean, *match.adjusted[index].interval] if match.adjusted else ["", "", ""])
        + get_reply_cells(estimate.replies)
        for match_index, match in enumerate(result.matches)
        for index, (agent, estimate) in enumerate(zip(match.agents, match.unadjusted, strict=True))
    )
    metric = "mean_score" if result.players == 1 else "win_share"
    columns = ["match", "agent", "games", metric, "low", "high", "adjusted", "adjusted_low", "adjusted_high"]
    write_csv(directory / "matches.csv", columns + reply_columns, match_rows)

    page = render_page(
        title="Farkle tournament",
        result=result,
        games=result.games,
        forfeits=causes,
        head_to_head=_compute_head_to_head(result),
        seat_estimates=_estimate_seat_win_rates(result),
        regrets=result.regret,
    )
    write_atomically(directory / "report.html", page)
