"""`farkle replay`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from farkle_agents.cli import options
from farkle_agents.cli.output import print_escaped, print_json
from farkle_agents.evaluation.evaluator import solve_if_feasible
from farkle_agents.games.records import GameRecord, read_records
from farkle_agents.games.review import compute_regret, format_event, format_regret
from farkle_env import Move
from farkle_env._utils import escape_control_characters, validate_integer
from farkle_env.render import draw_text
from farkle_env.solver import Solution


def replay_games(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A file written by --record.")],
    game: Annotated[int | None, options.declare_integer("--game", "Replay only this game, numbered from 1.")] = None,
    step: Annotated[bool, typer.Option("--step", help="Wait for Enter after each turn.")] = False,
    exact: Annotated[bool, options.declare_exact("Print each move's regret.")] = True,
    as_json: options.JsonOption = False,
) -> None:
    """Validate recorded games against their rules, and print every roll and move with its regret."""
    game_count = sum(1 for _ in read_records(path))  # validates the whole file before anything is printed
    records: Iterator[tuple[int, GameRecord]] = enumerate(read_records(path), 1)
    if game is not None:
        records = itertools.islice(records, validate_integer("--game", game, 1, game_count) - 1, game)
    summaries = []
    for number, record in records:
        solution = solve_if_feasible(record.start.rules, record.start.players) if exact else None
        if as_json:
            summaries.append(_summarize_game(record, solution))
        else:
            print_escaped(f"Game {number} of {game_count}: {', '.join(record.names)}; rules {record.start.rules}")
            _print_replay(record, solution, step)
    if as_json:
        print_json({"games": summaries})


def _summarize_game(record: GameRecord, solution: Solution | None) -> dict[str, Any]:
    state, moves = record.start, []
    for index, (before, event, state) in enumerate(record.steps()):  # noqa: B007 - the final state is read below
        if isinstance(event, Move):
            regret = {"regret": compute_regret(solution, before, event)} if solution else {}
            moves.append({"player": before.player, "dice": before.dice, **record.serialize_event(index), **regret})
    return {"players": record.names, "scores": state.scores, "over": state.over, "moves": moves}


def _print_replay(record: GameRecord, solution: Solution | None, step: bool) -> None:
    state, names = record.start, [escape_control_characters(name) for name in record.names]
    for index, (before, event, state) in enumerate(record.steps()):
        for text, error in record.replies.get(index, ()):
            print_escaped(f"{names[before.player]} replies {text!r}" + (f"  [{error}]" if error else ""))
        regret = f"  [{format_regret(solution, before, event)}]" if solution and isinstance(event, Move) else ""
        print(format_event(names[before.player], before, event, state) + regret)
        if (state.player, state.round) != (before.player, before.round):
            typer.prompt("Enter for the next turn", "", show_default=False) if step and not state.over else print()
    print(draw_text(state, names=names) + ("" if state.over else "The record ends before the end of the game.\n"))
