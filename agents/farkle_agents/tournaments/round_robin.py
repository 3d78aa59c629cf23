"""`tournament`: a round robin between agents."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from farkle_agents.backends import MAX_JOBS, DaskChannel, run_locally, run_on_dask
from farkle_agents.evaluation.evaluator import solve_if_feasible
from farkle_agents.evaluation.match import MAX_GAMES, MatchStatistics, iterate_chunks
from farkle_agents.players import resolve_rules_and_player_count
from farkle_agents.tournaments.aggregator import ResultAggregator
from farkle_agents.tournaments.checkpoints import CHECKPOINT_SECONDS, CheckpointChain
from farkle_agents.tournaments.entrants import Entrant, create_entrant, expand_model_directory
from farkle_agents.tournaments.results import Matchup, TournamentResult, TournamentSettings, summarize_results
from farkle_agents.tournaments.store import Store
from farkle_agents.tournaments.tasks import Task, run_task
from farkle_env import FarkleError
from farkle_env._utils import print_notice, track_progress, validate_integer
from farkle_env.core import RulesLike

MAX_AGENTS = 200
MAX_MATCHES = 20_000
MOVE_SECONDS = 10.0


def _create_entrants(agents: Any, groups: Mapping[str, Sequence[Any]]) -> tuple[list[Entrant], dict[str, list[int]]]:
    """Return the entrants, and the indices of each group's members among them."""
    if isinstance(agents, str | os.PathLike):
        agents = [agents]
    if isinstance(agents, Mapping):
        entrants = [create_entrant(agent, str(name)) for name, agent in agents.items()]
    else:
        entrants = [create_entrant(each) for agent in agents for each in expand_model_directory(agent)]
    names = [entrant.name for entrant in entrants]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise _create_duplicate_error(duplicate)
    members: dict[str, list[int]] = {}
    for group, group_agents in groups.items():
        for agent in group_agents:
            for member in [agent] if agent in names else expand_model_directory(agent):
                entrant = entrants[names.index(member)] if member in names else create_entrant(member)
                if entrant.name not in names:
                    entrants.append(entrant)
                    names.append(entrant.name)
                elif entrant.fingerprint != entrants[names.index(entrant.name)].fingerprint:
                    raise _create_duplicate_error(entrant.name)
                members.setdefault(group, []).append(names.index(entrant.name))
        if len(set(members.get(group, ()))) < max(2, len(members.get(group, ()))):
            raise FarkleError(f"the group {group} needs two or more different agents, to estimate their variance.")
    return entrants, members


def _create_duplicate_error(name: str) -> FarkleError:
    return FarkleError(f"{name} is named twice. List each agent once, or in Python pass a dict of names and agents.")


def _create_matchups(agent_count: int, players: int) -> list[Matchup]:
    """Return every combination of agents. With fewer agents than seats, an agent takes several seats."""
    validate_integer("the number of agents", agent_count, min(2, players), MAX_AGENTS)
    if (match_count := math.comb(agent_count, players)) > MAX_MATCHES:
        raise FarkleError(
            f"{agent_count} agents play {match_count:,} matches; the limit is {MAX_MATCHES:,}. Use fewer."
        )
    matchups = list(itertools.combinations(range(agent_count), players))
    return matchups or [tuple(seat % agent_count for seat in range(players))]


def tournament(
    agents: Sequence[Any] | Mapping[str, Any],
    games: int = 2_000,
    seed: int = 0,
    *,
    rules: RulesLike | None = None,
    players: int | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | Literal[True] | None = None,
    resume: bool = False,
    exact: bool = True,
    move_seconds: float = MOVE_SECONDS,
    show_progress: bool = False,
    on_result: Callable[[TournamentResult], None] = lambda _: None,
) -> TournamentResult:
    """Play a round robin, and fit Bradley-Terry ratings to its results.

    Args:
        agents: Names, paths or agent objects; or a dict of them, whose keys are their names in the results.
        games: Games per match, rounded up to complete rotations of the seats.
        seed: The seed of the dice and of the agents' random generators.
        rules: Default: the rules of the first model, or else `lite`.
        players: Players per game. Default: that of the first model, or else 2.
        groups: The agents that are seeds of one method, by the method's name.
        jobs: The number of local processes.
        scheduler: The address of a Dask scheduler to run on instead.
        out: The directory for finished chunks, checkpoints and the report. True derives one under runs/.
        resume: Reuse the stored results of Python agents, which asserts that the files they read are unchanged.
            Results of built-in agents and models are always reused.
        exact: Whether to compute the regret and the adjusted estimates, if the game has exact values.
        move_seconds: The timeout of a Python agent's move or batch, in seconds. A `TextAgent` has this much
            for each prompt that a batch may need, and at least 30 times as much for the batch.
        show_progress: Report progress on standard error.
        on_result: Called with the return value before the report is written.

    Returns:
        The standings, matches and forfeits.

    Raises:
        FarkleError: If an argument is invalid, every agent forfeits, or `out` holds results that cannot be reused.
    """
    jobs, seed = validate_integer("jobs", jobs, 1, MAX_JOBS), validate_integer("seed", seed, 0)
    if not 0 < move_seconds < math.inf:
        raise FarkleError(f"move_seconds must be above 0, not {move_seconds}.")
    entrants, members = _create_entrants(agents, groups or {})
    builtin_agents = [entrant.load() for entrant in entrants if entrant.is_builtin]
    rules, players = resolve_rules_and_player_count(builtin_agents, rules, players)
    for agent in builtin_agents:
        agent.check(rules, players)
    games = math.ceil(validate_integer("games", games, 2 * players, MAX_GAMES) / players) * players
    names, matchups = [entrant.name for entrant in entrants], _create_matchups(len(entrants), players)
    manifest = {"games": games, "seed": seed, "players": players, "exact": exact, "move_seconds": move_seconds}
    store = None if out is None else Store(out, {**manifest, "rules": rules.to_spec()}, entrants)
    settings, aggregator = TournamentSettings(rules, players, seed, games), ResultAggregator(names, matchups, games)

    def iterate_tasks(has_solution: bool = False) -> Iterator[Task]:
        chunks = ((match_index, chunk) for match_index in range(len(matchups)) for chunk in iterate_chunks(games))
        for task_index, (match_index, game_indices) in enumerate(chunks):
            lineup = tuple(entrants[index] for index in matchups[match_index])
            yield Task(task_index, match_index, lineup, game_indices, rules, seed, has_solution, move_seconds)

    def skip_if_resolved(task: Task) -> bool:
        stored = store.read_chunk(task.index) if store else None
        if is_resolved := bool(stored) or aggregator.is_discarded(matchups[task.match_index]):
            aggregator.add_result(task.index, stored)
        return is_resolved

    def attach_checkpoints(task: Task) -> Task:
        if not store or all(entrant.is_builtin for entrant in task.entrants):
            return task
        storage = channel if scheduler else store.checkpoint_files  # a Dask worker may share no disk with this process
        chain = CheckpointChain(*store.read_checkpoints(task.index), storage, CHECKPOINT_SECONDS)
        return replace(task, checkpoint_chain=chain)

    channel = DaskChannel()
    with store.lock() if store else contextlib.nullcontext():
        if store and not resume:
            _reject_stored_python_results(store, iterate_tasks())
        if store and show_progress:
            print_notice(f"Playing {len(matchups):,} match(es) into {store.directory}")
        has_solution = exact and solve_if_feasible(rules, players) is not None
        tasks = map(attach_checkpoints, itertools.filterfalse(skip_if_resolved, iterate_tasks(has_solution)))
        handlers = {channel: store.checkpoint_files.write} if store else {}
        outcomes = (
            run_on_dask(run_task, tasks, scheduler, handlers) if scheduler else run_locally(run_task, tasks, jobs)
        )
        with track_progress("Playing", aggregator.task_count, show_progress) as report_progress:
            for task_index, outcome in outcomes:
                # A forfeit is not stored, because its cause may be fixed before the next run.
                if store and isinstance(outcome, MatchStatistics):
                    store.write_chunk(task_index, outcome)
                aggregator.add_result(task_index, outcome)
                report_progress(aggregator.completed_count)
        result = summarize_results(names, members, aggregator.statistics, aggregator.forfeits, settings)
        try:
            on_result(result)
        finally:
            if store:
                from farkle_agents.tournaments.report import write_tournament  # Jinja2 is slow to import

                write_tournament(result, store.directory)
    return result


def _reject_stored_python_results(store: Store, tasks: Iterator[Task]) -> None:
    for task in tasks:
        python_names = [entrant.name for entrant in task.entrants if not entrant.is_builtin]
        if python_names and (store.read_chunk(task.index) or store.read_checkpoints(task.index)[0]):
            raise FarkleError(
                f"{store.directory} holds results of the Python agent {python_names[0]}. If no file that it reads "
                "has changed, pass --resume (resume=True) to reuse them. Otherwise choose another --out."
            )
