"""Export of an agent's episodes as a local Minari dataset."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from farkle_agents.evaluation.evaluator import fill_opponent_seats
from farkle_agents.evaluation.match import derive_game_seeds, iterate_chunks
from farkle_agents.evaluation.replies import ReplyTracker
from farkle_agents.output_paths import create_staging_directory, validate_output_directory
from farkle_agents.players import resolve_rules_and_player_count
from farkle_agents.seeding import SeedStream, apply_seed_argument
from farkle_env import BatchAgent, FarkleError
from farkle_env._utils import create_missing_extra_error, print_notice, track_progress
from farkle_env.agents import query_agent, resolve_agent
from farkle_env.core import PLAYING, RulesLike
from farkle_env.wrappers import VectorExactInfo

DATASET_FORMAT = 2
"""Format 2 adds a text agent's `farkle_replies` to the metadata. A dataset without them has format 1."""
_CHUNK_GAMES = 256


@apply_seed_argument
def write_dataset(
    agent: Any,
    dataset_id: str,
    games: int = 1_000,
    seed: int = 0,
    *,
    against: Sequence[str] | None = None,
    rules: RulesLike | None = None,
    players: int | None = None,
    actions: str = "keeps",
    values: bool = False,
    show_progress: bool = False,
) -> Path:
    """Write an agent's episodes, atomically, where `minari.load_dataset(dataset_id)` finds them.

    The infos contain `action_mask`, `scores` and `seat`. Each episode's metadata has the seed that replays it.
    A text agent's farkle after unusable replies is the masked action 0, and `farkle_replies` in the dataset's
    metadata has their rate.

    Args:
        agent: An agent spec, a path, or anything that `as_agent` accepts.
        dataset_id: An unused Minari id, such as `farkle/expert-v0`.
        games: The number of episodes.
        seed: A non-negative integer.
        against: The opponents' specs: one per seat, or one for all seats. The default is the built-in `max-score`.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`. The default is the model's, or `lite`.
        players: The number of players; 1 is solo play. The default follows `against` or the model, or is 2.
        actions: The action encoding, `"keeps"` or `"compact"`.
        values: Whether to add `action_values`, `optimal_action` and `regret` to the infos.
        show_progress: Whether to report progress on standard error.

    Returns:
        The dataset's directory.

    Raises:
        FarkleError: If Minari is not installed, the dataset exists, an argument is invalid, or the agent plays a move
            that `actions` cannot encode.
    """
    try:
        import minari
        from minari.dataset.minari_storage import MinariStorage
        from minari.namespace import create_namespace, list_local_namespaces
        from minari.storage import get_dataset_path
    except ImportError:
        raise create_missing_extra_error("Writing a dataset", "datasets") from None
    if not re.fullmatch(r"(\w[\w-]+/)*\w[\w-]*-v\d{1,9}", dataset_id, re.ASCII):
        raise FarkleError(f"the dataset id must have the form farkle/expert-v0, not {dataset_id!r}.")
    destination = Path(get_dataset_path(dataset_id))
    if destination.exists():
        raise FarkleError(f"the dataset {dataset_id} already exists in {destination}. Choose another id or version.")
    validate_output_directory(destination)

    agent = resolve_agent(agent)
    players = len(against) + 1 if against and players is None else players
    rules, players = resolve_rules_and_player_count([agent], rules, players)
    agent.check(rules, players)
    opponents = fill_opponent_seats(against or ["builtin:max-score"] * (players - 1), players)
    env_kwargs: dict[str, Any] = {"opponents": opponents} if opponents else {}
    env = gym.make("Farkle-v0" if opponents else "FarkleSolo-v0", rules=rules.to_spec(), actions=actions, **env_kwargs)
    metadata = {
        "dataset_id": dataset_id,
        "algorithm_name": agent.name,
        "description": f"Farkle games of {agent.name}, seed {seed}.",
        "minari_version": minari.__version__,
        "farkle_format": 1,
    }
    tracker = ReplyTracker()

    with create_staging_directory(Path(get_dataset_path()).resolve()) as staging_directory:
        storage = MinariStorage.new(staging_directory / "data", env.observation_space, env.action_space, env.spec)
        storage.update_metadata(metadata)
        with track_progress("Writing", games, show_progress) as report_progress:
            for game_indices in iterate_chunks(games, _CHUNK_GAMES):
                seeds = derive_game_seeds(seed, np.asarray(game_indices), SeedStream.DATASET) % 2**63
                episodes = _collect_episodes(agent, env.spec, game_indices, seeds.tolist(), values, tracker)
                storage.update_episodes(episodes)
                report_progress(game_indices.stop)
        if replies := tracker.statistics.get(0):
            storage.update_metadata({"farkle_format": DATASET_FORMAT, "farkle_replies": replies.to_dict()})
            if show_progress:
                print_notice(f"{agent.name}: {replies.get_summary()}")
        if (namespace := dataset_id.rpartition("/")[0]) and namespace not in list_local_namespaces():
            create_namespace(namespace)
        staging_directory.rename(destination)
    return destination


def _collect_episodes(
    agent: BatchAgent, env_spec: Any, game_indices: range, seeds: list[int], include_values: bool, tracker: ReplyTracker
) -> Iterator[Any]:
    """Play one episode per seed in a vector environment, and yield each as a Minari `EpisodeBuffer`."""
    from minari.data_collector import EpisodeBuffer

    base_env: Any = gym.make_vec(env_spec.id, len(seeds), **env_spec.kwargs)
    env = VectorExactInfo(base_env, include_q_values=False) if include_values else base_env
    info_keys = ["action_mask", "scores", "seat", *["action_values", "optimal_action", "regret"] * include_values]
    observations, info = env.reset(seed=seeds)
    state_rows, step_rows = [(observations, *(info[key] for key in info_keys))], []
    lengths = np.zeros(len(seeds), np.int64)
    while not lengths.all():
        actions = info["action_mask"].argmax(axis=1)  # for games without a decision, or past their first episode
        positions = base_env.engine.get_positions()
        active_indices = np.flatnonzero((lengths == 0) & (positions.games["status"] == PLAYING))
        if active_indices.size:
            positions = positions.take(active_indices)
            moves = query_agent(agent, positions, tracker)
            try:
                actions[active_indices] = positions.encode_moves(moves, env_spec.kwargs["actions"])
            except FarkleError:
                raise FarkleError(
                    f"agent {agent.name!r} plays moves that the compact action encoding cannot represent. "
                    "Use --actions keeps (actions='keeps')."
                ) from None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "An illegal action")  # it is a text agent's farkle
            observations, rewards, terminated, truncated, info = env.step(actions)
        state_rows.append((observations, *(info[key] for key in info_keys)))
        step_rows.append((actions, rewards, terminated, truncated))
        lengths[(lengths == 0) & (terminated | truncated)] = len(step_rows)

    state_columns = [np.stack(column, axis=1) for column in zip(*state_rows, strict=True)]
    step_columns = [np.stack(column, axis=1) for column in zip(*step_rows, strict=True)]
    for index, length in enumerate(lengths):
        observations, *info_values = (column[index, : length + 1] for column in state_columns)
        actions, rewards, terminations, truncations = (column[index, :length] for column in step_columns)
        infos = dict(zip(info_keys, info_values, strict=True))
        yield EpisodeBuffer(
            game_indices[index], seeds[index], None, observations, actions, rewards, terminations, truncations, infos
        )
