"""`farkle tournament`."""

import functools
import glob
from pathlib import Path
from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.options import declare_integer, declare_path
from farkle_agents.cli.output import (
    bind_stdout,
    print_escaped,
    print_json,
    print_replies,
    print_table,
    redirect_stdout_to_stderr,
)
from farkle_agents.evaluation.ratings import Standing
from farkle_agents.tournaments import round_robin
from farkle_agents.tournaments.results import TournamentResult
from farkle_env import FarkleError


def run_tournament(
    agents: Annotated[
        list[str] | None, typer.Argument(metavar="AGENT", help=f"{options.AGENT_HELP} Or a directory of models.")
    ] = None,
    games: Annotated[int, declare_integer("--games", "Number of games per match.")] = 2_000,
    seed: options.SeedOption = 0,
    jobs: Annotated[int, declare_integer("--jobs", "Number of local worker processes.")] = 1,
    out: Annotated[Path | None, declare_path("--out", "The output directory. Default: one under runs/.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Reuse stored results of Python agents whose data files are unchanged.")
    ] = False,
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="NAME=A,B", help="Rate these agents as seeds of one method. Accepts globs."),
    ] = None,
    rules: options.ModelRulesOption = None,
    players: options.PlayersOption = None,
    scheduler: Annotated[
        str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    move_seconds: Annotated[
        float,
        typer.Option("--move-seconds", help="Timeout per move, batch or prompt; an agent that exceeds it forfeits."),
    ] = round_robin.MOVE_SECONDS,
    exact: options.ExactOption = True,
    as_json: options.JsonOption = False,
) -> None:
    """Play a round-robin tournament, rate the agents and write a report."""
    print_result = bind_stdout(functools.partial(_print_result, as_json=as_json))
    with redirect_stdout_to_stderr():
        round_robin.tournament(
            agents or [],
            games,
            seed,
            rules=options.parse_optional_rules(rules),
            players=players,
            groups=_parse_groups(groups or []),
            jobs=jobs,
            scheduler=scheduler,
            out=out or True,
            resume=resume,
            exact=exact,
            move_seconds=move_seconds,
            show_progress=True,
            on_result=print_result,
        )


def _print_result(result: TournamentResult, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
        return
    metric = "mean score" if result.players == 1 else "Elo rating"
    regrets = {agent: f"{regret.regret_per_game:.4f}" for agent, regret in result.regret.items()}
    last_column = regrets | {forfeit.agent: "forfeited" for forfeit in result.forfeits}
    rows = ([*_format_standing(standing), last_column.get(standing.agent, "")] for standing in result.standings)
    print_table(["agent", metric, "95% CI", "regret per game" if regrets else ""], rows)
    if result.groups:
        print()
        print_table(["group", metric, "95% CI"], map(_format_standing, result.groups))
    for line in ("", *result.verdicts(), *(f"Forfeit: {forfeit.cause}" for forfeit in result.forfeits)):
        print_escaped(line)
    print_replies(result.replies)


def _format_standing(standing: Standing) -> list[str]:
    return [standing.agent, f"{standing.rating:,.1f}", "[{:,.1f}, {:,.1f}]".format(*standing.interval)]


def _parse_groups(texts: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        name, _, members = text.partition("=")
        if not (name and members):
            raise FarkleError(f"--group must be NAME=AGENT,AGENT, such as dqn=runs/a,runs/b, not {text!r}.")
        for member in map(str.strip, members.split(",")):
            groups.setdefault(name, []).extend(sorted(glob.glob(member)) or [member])  # noqa: PTH207
    return groups
