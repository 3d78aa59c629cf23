"""`farkle dataset`."""

from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.output import print_escaped, print_json, redirect_stdout_to_stderr


def create_dataset(
    agent: options.AgentArgument,
    dataset_id: Annotated[str, typer.Option("--id", help="The Minari dataset id, such as farkle/expert-v0.")],
    games: Annotated[int, options.declare_integer("--games", "Number of episodes.")] = 1_000,
    seed: options.SeedOption = 0,
    against: Annotated[
        list[str] | None, options.declare_agents("--against", "An opponent; repeat for more seats. Default: max-score.")
    ] = None,
    rules: options.ModelRulesOption = None,
    players: options.PlayersOption = None,
    actions: Annotated[str, typer.Option("--actions", help=options.ACTIONS_HELP)] = "keeps",
    values: Annotated[bool, typer.Option("--values", help="Add the optimal action values to the infos.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Write an agent's episodes as a local Minari dataset, under MINARI_DATASETS_PATH if it is set."""
    from farkle_agents.datasets import write_dataset  # no other command needs its imports

    with redirect_stdout_to_stderr():
        path = write_dataset(
            agent,
            dataset_id,
            games,
            seed,
            against=against,
            rules=options.parse_optional_rules(rules),
            players=players,
            actions=actions,
            values=values,
            show_progress=True,
        )
    if as_json:
        print_json({"id": dataset_id, "games": games, "path": str(path)})
    else:
        print_escaped(f"Wrote {games:,} episodes to {path}. Load them with minari.load_dataset({dataset_id!r}).")
