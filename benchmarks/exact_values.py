"""Trials of `optimal`, `ExactInfo` and graded evaluation, for `compare_release.py`.

Every trial plays new games, so the solver's cache holds only the turns that recur by chance. The rates rise
while it fills, so a batch first plays `WARM_UP_STEPS` steps of other games.
"""

import functools
import itertools
import time

import gymnasium as gym
import numpy as np

import farkle_agents
from farkle_env import Positions, wrappers
from timing import run_farkle

BATCH_SIZE = 1_024
EVALUATION_GAMES = 100_000
WARM_UP_STEPS = 400


def create_step_trial(env, step_count, seed):
    """Return a trial in steps per second of `max-score`. Only `step` is timed, and the games continue across trials."""
    agent, engine, is_vector = farkle_agents.load("max-score"), env.unwrapped.engine, hasattr(env, "num_envs")
    env.reset(seed=seed)
    positions = Positions(engine.games, engine.rules, engine.players, engine.tables)

    def run_steps(count):
        seconds = 0.0
        for _ in range(count):
            actions = np.where(engine.games["status"], 0, agent.act(positions))
            actions = actions if is_vector else int(actions[0])
            start = time.thread_time()
            _, _, terminated, truncated, _ = env.step(actions)
            if not is_vector and (terminated or truncated):
                env.reset()
            seconds += time.thread_time() - start
        return count * len(engine.games) / seconds

    run_steps(WARM_UP_STEPS)
    return lambda: run_steps(step_count)


def create_lazy_trial(create_trial):
    """Defer the set-up to the first call, so that trials which are not selected solve nothing."""
    trials = []

    def run_trial():
        trials.extend([] if trials else [create_trial()])
        return trials[0]()

    return run_trial


def create_exact_info_trial(is_vector, include_q_values, seed):
    env = gym.make_vec("Farkle-v0", BATCH_SIZE) if is_vector else gym.make("Farkle-v0")
    wrapper = wrappers.VectorExactInfo if is_vector else wrappers.ExactInfo
    # Release 0.1 has no q_values, and so no such parameter.
    has_q_values = "include_q_values" in wrapper.__init__.__code__.co_varnames
    env = wrapper(env, include_q_values) if has_q_values else wrapper(env)
    return create_step_trial(env, 30 if is_vector else 1_500, seed)


def create_evaluation_trial():
    seeds = itertools.count()
    command = ("evaluate", "heuristic", "--against", "max-score", "--games", EVALUATION_GAMES, "--seed")
    return lambda: EVALUATION_GAMES / run_farkle(*command, next(seeds))[0]


def create_trials():
    # The seeds are far apart, because a vector environment uses one for each game.
    seeds, trials = itertools.count(0, BATCH_SIZE), {}
    trials["against optimal, steps"] = create_lazy_trial(
        lambda: create_step_trial(gym.make_vec("Farkle-v0", BATCH_SIZE, opponents=["optimal"]), 50, next(seeds))
    )
    for include_q_values, is_vector in itertools.product((False, True), repeat=2):
        size = "a batch" if is_vector else "one game"
        label = f"ExactInfo {'with' if include_q_values else 'without'} q_values, {size}"
        trials[f"{label}, steps"] = create_lazy_trial(
            functools.partial(create_exact_info_trial, is_vector, include_q_values, next(seeds))
        )
    trials["graded evaluate, start-up included, games"] = create_evaluation_trial()
    return trials
