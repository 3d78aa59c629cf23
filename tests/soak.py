"""`make soak`: random rules, matchups and actions, checked against invariants and the reference implementation."""

import argparse
import resource
import time
import warnings

import gymnasium as gym
import numpy as np

import reference_game
from farkle_env import PRESETS, Pool, load_rules
from farkle_env.core.dice import ROLLS
from farkle_env.engine.engine import Engine
from farkle_env.envs.vector import BaseVectorEnv
from helpers import ENDINGS

OPPONENTS = ["random", "threshold:0", "threshold:700", "heuristic", "max-score"]


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024


def sample_matchup(rng):
    def sample_option(*options):
        return options[rng.integers(len(options))]

    rules = {
        "preset": sample_option(*PRESETS),
        "target": sample_option(50, 1_000, 4_000, 10_000),
        "ending": sample_option(*ENDINGS),
        "ties": sample_option("shared", "first"),
        "min_bank": sample_option(0, 300, 600),
        "opening_minimum": sample_option(0, 500),
        "farkle_penalty": sample_option(0, 500, 1_000),
        "score_floor": sample_option(0, -50, -2_500),
        "solo_rounds": sample_option(1, 3, 10),
    }
    agent_specs = [sample_option(*OPPONENTS, Pool(OPPONENTS)) for _ in range(rng.integers(8))]
    return load_rules(rules), [None, *agent_specs], sample_option("keeps", "compact")


def sample_actions(masks, rng):
    """Sample the first or last legal action, or with probability 0.1 any action, legal or not."""
    count, width = masks.shape
    legal = np.where(rng.random(count) < 0.5, masks.argmax(axis=1), width - 1 - masks[:, ::-1].argmax(axis=1))
    return np.where(rng.random(count) < 0.1, rng.integers(width, size=count), legal)


def run_batch(rules, agent_specs, encoding, seed, rng, games, steps):
    """Return the decision count, and the actions and observations of game 0."""
    env = BaseVectorEnv(Engine(rules, agent_specs, games), encoding)
    space, records, players, rows = env.single_observation_space, env.engine.games, len(agent_specs), np.arange(games)
    _, info = env.reset(seed=seed)
    decisions, ended, trace = 0, np.zeros(games, bool), []
    for _ in range(steps):
        masks, previous_counts = info["action_mask"], records["decision_count"].copy()
        actions = sample_actions(masks, rng)
        observations, rewards, terminated, truncated, info = env.step(actions)
        trace.append((actions[0], observations[0].copy()))
        decisions += int((records["decision_count"] - previous_counts * ~ended).sum())
        assert not (info["illegal_action"] & (masks[rows, actions] == 1)).any()
        assert encoding == "keeps" or (info["illegal_action"] == (masks[rows, actions] == 0) & ~ended).all()
        ended, scores = terminated | truncated, info["scores"]
        assert ((observations >= space.low) & (observations <= space.high)).all()
        assert info["action_mask"].any(axis=1).all()
        assert scores.min() >= rules.score_floor and not (scores % 50).any()
        assert ((records["player"] == records["seat"]) | (records["status"] != 0)).all()
        if players > 1:
            agent_scores, top_scores = scores[rows, info["seat"]][terminated], scores[terminated].max(axis=1)
            assert not rewards[~terminated].any() and (top_scores >= rules.target).all()
            assert np.allclose(rewards[terminated][agent_scores < top_scores], -1 / (players - 1))
    return decisions, trace


def check_against_reference(rules, agent_specs, encoding, seed, trace):
    """Replay game 0 in a batch of one, and compare every roll and move with the reference implementation."""
    game = None

    def check_roll(positions, rolls):
        assert reference_game.get_state_tuple(positions.state(0)) == game.to_tuple()
        game.apply_roll(ROLLS[rolls[0]])

    def apply_move(positions, moves):
        game.apply_move(*positions.state(0).move_of(moves[0]))

    env = BaseVectorEnv(Engine(rules, agent_specs, 1, move_callback=apply_move, roll_callback=check_roll), encoding)
    game, ended = reference_game.ReferenceGame(reference_game.to_reference_rules(rules), len(agent_specs)), False
    env.reset(seed=seed)
    for action, expected in trace:
        if ended:
            game = reference_game.ReferenceGame(reference_game.to_reference_rules(rules), len(agent_specs))
        elif not game.over:
            move = decode_reference_move(game, int(action), encoding, env.states[0])
            game.apply_move(*move) if move in game.list_moves() else game.apply_farkle()
        observations, _, (ended,), _, _ = env.step([action])
        assert (observations[0] == expected).all() and reference_game.get_state_tuple(env.states[0]) == game.to_tuple()


def decode_reference_move(game, action, encoding, state):
    if encoding == "compact":
        return state.move_of(action, encoding) if state.action_mask(encoding)[action] else None
    keep = tuple(face for die, face in enumerate(game.dice) if action >> die & 1)
    return (keep, action >= 64) if action % 64 < 1 << len(game.dice) else None


def run_soak(decisions, games=4_096, steps=150, seed=0):
    rng, decision_count, peaks = np.random.default_rng(seed), 0, []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "An illegal action")
        while decision_count < decisions:
            matchup, first_seed = sample_matchup(rng), int(rng.integers(2**62))
            batch_decisions, trace = run_batch(*matchup, first_seed, rng, games, steps)
            check_against_reference(*matchup, first_seed, trace)
            decision_count += batch_decisions
            peaks.append(get_peak_megabytes())
    return decision_count, peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=float, default=1e9)
    start = time.perf_counter()
    decision_count, peaks = run_soak(parser.parse_args().decisions)
    midpoint_peak, final_peak = peaks[len(peaks) // 2], peaks[-1]
    print(f"{decision_count:,} decisions at {len(peaks):,} matchups in {time.perf_counter() - start:.0f} s")
    print(f"peak memory: {midpoint_peak:.0f} MB at the midpoint, {final_peak:.0f} MB at the end")
    assert final_peak < 1.1 * midpoint_peak or len(peaks) < 200, "peak memory grew by at least 10%"

    env = gym.make_vec("Farkle-v0", 1_000_000, actions="compact")
    _, info = env.reset(seed=0)
    for _ in range(20):
        info = env.step(info["action_mask"].argmax(axis=1))[4]
    print(f"peak memory with a batch of a million games: {get_peak_megabytes():.0f} MB")
    assert get_peak_megabytes() < 1_000


if __name__ == "__main__":
    main()
