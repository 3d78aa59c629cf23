"""Trials of `search`, `State`, datasets, resets and pools for `compare_release.py`; datasets against Minari alone."""

import functools
import itertools
import os
import random
import tempfile
import time
from unittest import mock

import gymnasium as gym
import minari
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import farkle_agents
from farkle_agents.datasets import write_dataset
from farkle_env import Pool, State
from timing import create_rate_trial, print_measurement, print_ratio, run_interleaved

create_trial = functools.partial(create_rate_trial, seconds=0.1, clock=time.process_time)


def create_search_trial(rules, game_count):
    seeds = itertools.count()  # new games in each call, so that no cache holds their results

    def play_games():
        farkle_agents.evaluate("search", ["max-score"], game_count, next(seeds), rules=rules, exact=False)
        return game_count

    return create_trial(play_games)


def sample_transitions(rules, game_count=50):
    """Return the rolls and moves of games of `max-score`, each with the method of `State` that applies it."""
    agent, rng, games = farkle_agents.load("max-score"), random.Random(0), []
    for _ in range(game_count):
        state, transitions = State(rules=rules), []
        while not state.over:
            if state.dice:
                apply, argument = State.after, agent.choose(state)
            else:
                apply, argument = State.after_roll, tuple(sorted(rng.choices(range(1, 7), k=state.dice_left)))
            transitions.append((apply, argument))
            state = apply(state, argument)
        games.append(transitions)
    return games


def create_transition_trial(rules):
    start, games = State(rules=rules), sample_transitions(rules)

    def apply_transitions():
        for transitions in games:
            state = start
            for apply, argument in transitions:
                state = apply(state, argument)
                _ = state.over, state.scores
        return sum(map(len, games))

    return create_trial(apply_transitions)


def create_dataset_trial(game_count):
    def write_games():
        with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, MINARI_DATASETS_PATH=directory):
            write_dataset("max-score", "games-v0", game_count)
        return game_count

    return create_trial(write_games)


def create_minari_trial(game_count):
    """Return a trial in which Minari only stores episodes that are already in memory."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, MINARI_DATASETS_PATH=directory):
        write_dataset("max-score", "games-v0", game_count)
        dataset = minari.load_dataset("games-v0")
        episodes = [EpisodeBuffer(seed=episode.id, **vars(episode)) for episode in dataset.iterate_episodes()]

    def store_episodes():
        with tempfile.TemporaryDirectory() as directory:
            MinariStorage.new(directory, dataset.observation_space, dataset.action_space).update_episodes(episodes)
        return game_count

    return create_trial(store_episodes)


def create_state_reset_trial(rules, num_envs):
    env = gym.make_vec("Farkle-v0", num_envs, rules=rules)
    env.reset(seed=0)
    options = {"state": env.states}
    return create_trial(lambda: len(env.reset(options=options)[0]))


def create_pool_change_trial(rules, member_count):
    pool = Pool([f"threshold:{50 * index}" for index in range(member_count)])
    env, weights = gym.make_vec("Farkle-v0", 1_024, rules=rules, opponents=[pool]), itertools.count(1)

    def change_weight():
        pool.add("heuristic", next(weights))
        env.reset()
        return 1

    return create_trial(change_weight)


def create_trials():
    return {
        "search against max-score, games": create_search_trial("lite", 4),
        "State transitions": create_transition_trial("lite"),
        "State constructions": create_trial(lambda: len([State((1, 5), (50 * units, 0)) for units in range(100)])),
        "resets to given states, under boxed": create_state_reset_trial("boxed", 4_096),
        "changes to a pool of 100 scripted agents, under zilch": create_pool_change_trial("zilch", 100),
        "dataset, games": create_dataset_trial(256),
    }


def main():
    print("farkle dataset, on one core")
    rates = run_interleaved({"dataset": create_dataset_trial(512), "minari": create_minari_trial(512)})
    print_measurement("playing and writing", rates["dataset"], "games/s")
    print_measurement("Minari alone, writing the same episodes", rates["minari"], "games/s")
    print_ratio("against Minari alone", rates["dataset"], rates["minari"], 0.8)
