"""Trials of model inference, and of stepping against opponents that the engine queries from Python."""

import time

import gymnasium as gym
import numpy as np

import farkle_agents
from farkle_agents.games.records import record_games
from farkle_agents.players.shipped import MODELS
from farkle_env import Pool, Positions

GAME_COUNT = 1_024
TRIAL_SECONDS = 0.1
BANK_THRESHOLD = 0.35  # in the unit of the observation


def select_threshold_actions(observations, masks):
    """Bank from 350 points on, and otherwise keep the fewest dice. The encoding is `compact`."""
    return np.where(observations[:, 19] >= BANK_THRESHOLD, 0, 1 + masks[:, 1:].argmax(axis=1))


def select_highest_actions(observations, masks):
    return 127 - masks[:, ::-1].argmax(axis=1)


def select_highest_action(observation, mask):
    return 127 - mask[::-1].argmax()


def create_step_trial(opponents, game_count=GAME_COUNT, rules="lite"):
    """Return a trial in steps per second. Its games continue from trial to trial, and `max-score` plays them."""
    env = gym.make_vec("farkle_env:Farkle-v0", game_count, opponents=opponents, rules=rules)
    agent, engine = farkle_agents.load("max-score"), env.unwrapped.engine
    env.reset(seed=0)

    def run_trial():
        step_count, seconds = 0, 0.0
        while seconds < TRIAL_SECONDS:
            actions = agent.act(Positions(engine.games, engine.rules, engine.players, engine.tables))
            actions[engine.games["status"] != 0] = 0
            start = time.process_time()
            env.step(actions)
            step_count, seconds = step_count + game_count, seconds + time.process_time() - start
        return step_count / seconds

    return run_trial


def create_inference_trial(function, arguments, states_per_call=1):
    """Return a trial in states per second, which cycles through `arguments`."""

    def run_trial():
        call_count, start = 0, time.process_time()
        while (seconds := time.process_time() - start) < TRIAL_SECONDS:
            call_count += len([function(argument) for argument in arguments])
        return call_count * states_per_call / seconds

    return run_trial


def create_trials():
    agent = farkle_agents.load(MODELS / "two-players.safetensors")
    records = record_games([agent] * 2, 15)
    states = [state for record in records for *_, state in record.steps() if state.dice][:GAME_COUNT]
    positions = Positions.of(states)
    keeps_function = farkle_agents.as_agent(select_highest_actions, batch=True)
    compact_function = farkle_agents.as_agent(select_threshold_actions, "compact", batch=True)
    return {
        "steps against ppo": create_step_trial(["ppo"]),
        "steps against ppo, 64 games": create_step_trial(["ppo"], 64),
        "steps against three ppo": create_step_trial(["ppo"] * 3),
        "steps against a pool of three": create_step_trial([Pool(["ppo", "heuristic", "max-score"])]),
        "steps against a batched function, keeps": create_step_trial([keeps_function]),
        "steps against a batched function, compact": create_step_trial([compact_function]),
        "steps against a function of one state": create_step_trial([select_highest_action]),
        "act of a model, 1,024 states": create_inference_trial(agent.act, [positions], len(positions)),
        "predict of a model": create_inference_trial(agent.predict, list(positions.observations())),
        "choose of a model": create_inference_trial(agent.choose, states),
    }
