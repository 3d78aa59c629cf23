import hashlib
import json
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import chisquare

import reference_game
from farkle_agents import load
from farkle_agents.evaluation.match import reset_chunk
from farkle_agents.games.records import record_games
from farkle_env import BatchAgent, FarkleError, Move, as_agent, load_rules
from farkle_env.core.dice import ROLLS
from farkle_env.engine import Engine
from helpers import ENDINGS, STORED


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("players", range(1, 9))
def test_engine_matches_reference_game_at_every_move(players, ending):
    rules = load_rules({"target": 1_500, "ending": ending, "score_floor": -600})
    agents = (["random", "max-score", "threshold:350", "heuristic"] * 2)[:players]
    engine = Engine(rules, agents, 12)
    records = list(record_games(agents, 12, seed=players, rules=rules))
    reset_chunk(engine, range(12), seed=players)
    engine.advance(engine.all_indices)
    for index, record in enumerate(records):
        game = reference_game.ReferenceGame(reference_game.to_reference_rules(rules), players)
        for _, event, state in record.steps():
            game.apply_move(*event) if isinstance(event, Move) else game.apply_roll(event)
            assert reference_game.get_state_tuple(state) == game.to_tuple()
        assert game.over
        assert reference_game.get_state_tuple(engine.get_state(index)) == game.to_tuple()
        assert tuple(engine.get_positions().win_shares()[index]) == game.get_win_shares()


def test_rolls_follow_multinomial_distribution():
    roll_counts = Counter()
    engine = Engine(
        "lite", ["threshold:2000"], 20_000, roll_callback=lambda _, rolls: roll_counts.update(rolls.tolist())
    )
    engine.seed(engine.all_indices, range(20_000))
    engine.reset(engine.all_indices)
    engine.advance(engine.all_indices)
    counts = {ROLLS[roll]: count for roll, count in roll_counts.items()}
    for dice_count in range(1, 7):
        probabilities = reference_game.list_rolls(dice_count)
        observed = np.array([counts.get(roll, 0) for roll in probabilities])
        assert observed.sum() > 40_000
        assert chisquare(observed, observed.sum() * np.array(list(probabilities.values()), float)).pvalue > 1e-4


def compute_trajectory_digest(env_id, options, seed):
    env, digest = gym.make(env_id, **options), hashlib.sha256()
    observation, info = env.reset(seed=seed)
    for step in range(1_500):
        legal_actions = np.flatnonzero(info["action_mask"])
        observation, reward, terminated, truncated, info = env.step(legal_actions[step * 7 % len(legal_actions)])
        digest.update(observation.astype("<f4").tobytes() + info["action_mask"].tobytes())
        digest.update(repr((round(reward, 9), terminated, truncated, info["scores"].tolist(), info["seat"])).encode())
        if terminated or truncated:
            observation, info = env.reset()
    return digest.hexdigest()[:16]


@pytest.mark.parametrize(
    "expected", json.loads((STORED / "trajectories.json").read_text()), ids=lambda expected: expected["digest"]
)
def test_v0_trajectories_match_released_digests(expected):
    assert compute_trajectory_digest(expected["id"], expected["options"], expected["seed"]) == expected["digest"]


class ConvertingAgent(BatchAgent):
    """Plays `max-score`, overwrites its input, and passes its actions through `convert`."""

    def __init__(self, convert):
        self.convert = convert

    def act(self, positions):
        assert not positions.games["dice_key"].any()
        actions = load("max-score").act(positions)
        positions.games.view(np.uint8)[:] = 255
        return self.convert(actions)


def play_games(agents):
    engine = Engine({"target": 1_500}, agents, 300)
    reset_chunk(engine, range(300), seed=0)
    engine.advance(engine.all_indices)
    return engine.get_positions().states()


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.uint8, lambda actions: actions.astype(">i4"), lambda actions: actions.repeat(2)[::2]],
)
def test_python_agents_play_as_table_agents_for_any_integer_array(convert):
    agents = [ConvertingAgent(convert), "heuristic", ConvertingAgent(np.asarray)]
    assert play_games(agents) == play_games(["max-score", "heuristic", "max-score"])


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda actions: np.append(actions[:-1], 128), r"illegal keeps action 128 in State\(dice="),
        (lambda actions: actions[1:], "expected integer actions of shape"),
        (np.float64, "dtype=float64"),
        (lambda actions: 1 / 0, r"ZeroDivisionError.* begins with State\(dice="),
    ],
)
def test_rejected_actions_change_no_game(convert, message):
    engine = Engine("lite", [ConvertingAgent(convert)], 20)
    reset_chunk(engine, range(20), seed=0)
    with pytest.raises(FarkleError, match=message):
        engine.advance(engine.all_indices)
    assert not engine.games["decision_count"].any()


@pytest.mark.parametrize("encoding", ["keeps", "compact"])
def test_batched_and_per_state_functions_play_the_same_games(encoding):
    def select_actions(observations, masks):
        index = (observations * 100).astype(int).sum(axis=-1) % masks.sum(axis=-1)
        return (masks.cumsum(axis=-1) > index[..., None]).argmax(axis=-1)

    batched, per_state = (as_agent(select_actions, encoding, batch=batch) for batch in (True, False))
    assert play_games([batched, "max-score", batched]) == play_games([per_state, "max-score", per_state])
