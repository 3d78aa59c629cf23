"""`farkle evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from farkle_agents.cli import options
from farkle_agents.cli.options import declare_agents, declare_integer, declare_path
from farkle_agents.cli.output import (
    print_escaped,
    print_json,
    print_replies,
    print_table,
    redirect_stdout_to_stderr,
    write_files_after,
)
from farkle_agents.evaluation.evaluator import Evaluation, MatchResult, evaluate, fill_opponent_seats
from farkle_agents.evaluation.formatting import format_estimate, format_percentage, format_value, get_metric_name
from farkle_agents.games.records import record_games, write_records
from farkle_agents.output_paths import validate_output_files
from farkle_agents.players import BASELINES
from farkle_env._utils import validate_integer, write_atomically


def run_evaluation(
    agent: options.AgentArgument,
    against: Annotated[
        list[str] | None, declare_agents("--against", "An opponent; repeat for more matches. Default: the baselines.")
    ] = None,
    games: Annotated[int, declare_integer("--games", "Number of games per opponent.")] = 10_000,
    seed: options.SeedOption = 0,
    rules: options.ModelRulesOption = None,
    players: options.PlayersOption = None,
    exact: options.ExactOption = True,
    report_path: Annotated[Path | None, declare_path("--report", "Write an HTML report to this new file.")] = None,
    record_path: Annotated[Path | None, declare_path("--record", "Write games to this new file, for replay.")] = None,
    record_count: Annotated[int, declare_integer("--record-games", "Number of games per opponent to record.")] = 10,
    as_json: options.JsonOption = False,
) -> None:
    """Measure an agent's win rate against opponents, and its regret relative to optimal play."""
    validate_output_files({"--report": report_path, "--record": record_path})
    record_count = min(games, validate_integer("--record-games", record_count, 1))
    game_rules = options.parse_optional_rules(rules)
    with redirect_stdout_to_stderr():
        result = evaluate(
            agent, against, games, seed, rules=game_rules, players=players, exact=exact, show_progress=True
        )

    def write_report(path: Path) -> None:
        from farkle_agents.reports.page import render_evaluation_page  # Jinja2 is slow to import

        write_atomically(path, render_evaluation_page(result), overwrite=False)

    def write_record(path: Path) -> None:
        opponents = [[spec] for spec in against or BASELINES] if result.players > 1 else [[]]
        matchups = ([agent, *fill_opponent_seats(specs, result.players)] for specs in opponents)
        records = (game for matchup in matchups for game in record_games(matchup, record_count, seed, result.rules))
        write_records(path, records, overwrite=False)

    with write_files_after((report_path, write_report), (record_path, write_record)):
        if as_json:
            print_json(result.to_dict())
        else:
            _print_evaluation(result)


def _print_evaluation(evaluation: Evaluation) -> None:
    solo, results = evaluation.players == 1, evaluation.results
    metric = get_metric_name(solo)
    games = "solo games" if solo else f"games per opponent, {evaluation.players} players"
    print_escaped(f"{evaluation.agent}: {results[0].games:,} {games}, rules {evaluation.rules}, seed {evaluation.seed}")
    columns = {f"{metric} [95% CI]": [format_estimate(result, solo) for result in results]}
    if results[0].adjusted:
        columns[f"adjusted {metric} [95% CI]"] = [format_estimate(result.adjusted, solo) for result in results]
    if not solo:
        columns["mean score"] = [f"{result.mean_score:,.0f}" for result in results]
        columns["rounds"] = [f"{result.mean_rounds:.1f}" for result in results]
    columns["farkle rate"] = [format_percentage(result.farkle_rate) for result in results]
    _print_by_opponent("", results, columns)
    if not solo:
        print("Win rate: the mean win share, in which a tie between two players counts half.")
    if results[0].adjusted:
        print("Adjusted: the same quantity, with the variance from the dice reduced by a control variate.")
    if not solo:
        by_seat = enumerate(zip(*(result.by_seat for result in results), strict=True))
        columns = {f"seat {seat}": [format_estimate(each, solo) for each in estimates] for seat, estimates in by_seat}
        _print_by_opponent("Win rate by seat [95% CI]", results, columns)
    for result in results:
        if result.truncated:
            print_escaped(f"{result.truncated:,} games against {result.opponent} were truncated, and count as ties.")
    print_replies(evaluation.replies)
    _print_regret(results, solo)


def _print_regret(results: Sequence[MatchResult], solo: bool) -> None:
    regrets = [result.regret for result in results if result.regret]
    if not regrets:
        return
    total = sum(regrets[1:], regrets[0])
    columns = {
        "per game": [format_value(regret.regret_per_game, solo) for regret in regrets],
        "per decision": [format_value(regret.regret_per_decision, solo, 2) for regret in regrets],
        "optimal moves": [format_percentage(regret.optimal_share) for regret in regrets],
    }
    _print_by_opponent(f"Regret: {get_metric_name(solo, 'points')} lost relative to optimal play", results, columns)
    columns = {
        cause.replace("_", " "): [format_value(regret.regret_by_cause.get(cause, 0), solo) for regret in regrets]
        for cause in total.regret_by_cause
    }
    _print_by_opponent("Regret per game, by cause", results, columns)
    if mistakes := total.worst:
        print("\nHighest-regret moves")
        for mistake in mistakes:
            print(f"  {format_value(mistake.regret, solo)}  {mistake.played}; optimal: {mistake.best}")
            print(f"    {mistake.advise}")


def _print_by_opponent(title: str, results: Sequence[MatchResult], columns: dict[str, list[str]]) -> None:
    print(f"\n{title}" if title else "")
    opponents = [result.opponent or "(solo)" for result in results]
    print_table(["opponent", *columns], zip(opponents, *columns.values(), strict=True))
