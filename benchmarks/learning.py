"""Throughput of training, inference and evaluation."""

from pathlib import Path

import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO

import farkle_agents
from farkle_agents.games.records import record_games
from farkle_agents.players.shipped import MODEL_FILES, MODELS
from farkle_agents.training.learner import load_ppo
from farkle_env import Positions
from timing import (
    create_rate_trial,
    limit_cores,
    print_measurement,
    print_ratio,
    run_farkle,
    run_interleaved,
    run_python,
)

STEPS = 4_000_000
SB3_PROGRAM = """
import time, gymnasium, torch
from sb3_contrib import MaskablePPO
torch.set_num_threads(1)
model = MaskablePPO("MlpPolicy", gymnasium.make("farkle_env:Farkle-v0", actions="compact")).learn(2048)
start = time.perf_counter()
model.learn(10240)
print(10240 / (time.perf_counter() - start))
"""
TRAIN_PROGRAM = """
import csv, sys
from pathlib import Path
from farkle_agents.training.config import read_config
from farkle_agents.training.trainer import train
train(read_config(Path(sys.argv[1])).apply_overrides({"steps": sys.argv[2], "evaluation_games": 0}), "run")
previous, last = list(csv.DictReader(open("run/curve.csv")))[-2:]
print((float(last["steps"]) - float(previous["steps"])) / (float(last["seconds"]) - float(previous["seconds"])))
"""


def benchmark_training():
    print(f"Training on one core, in the last checkpoint interval of {STEPS:,} steps")
    configs = Path(__file__).resolve().parent.parent / "configs"
    _, megabytes, default_rate = run_python(TRAIN_PROGRAM, configs / "default.yaml", STEPS)
    self_play_rate, baseline_rate = (
        run_python(TRAIN_PROGRAM, configs / "self-play.yaml", STEPS)[2],
        run_python(SB3_PROGRAM)[2],
    )
    print_measurement("default config", [float(default_rate)], f"steps/s, {megabytes:,.0f} MB")
    print_measurement("self-play config", [float(self_play_rate)], "steps/s")
    print_measurement("MaskablePPO with its defaults on DummyVecEnv", [float(baseline_rate)], "steps/s")
    print_ratio("against MaskablePPO's defaults", [float(default_rate)], [float(baseline_rate)], 50)
    print_ratio("self-play, against the default", [float(self_play_rate)], [float(default_rate)], 0.5)


def benchmark_inference():
    print("Inference on one core")
    torch.set_num_threads(1)
    agent, ppo = farkle_agents.load(MODELS / MODEL_FILES[2]), load_ppo(MODELS / MODEL_FILES[2])
    default_ppo = MaskablePPO("MlpPolicy", gym.make("Farkle-v0", actions="compact"))
    states = [state for record in record_games([agent] * 2, 15) for *_, state in record.steps() if state.dice][:1_024]
    positions = Positions.of(states)
    observations, masks = positions.observations(), positions.action_masks("compact")

    def create_predict_trial(model):
        pairs = list(zip(observations, masks, strict=True))[::8]
        return create_rate_trial(
            lambda: len(
                [model.predict(observation, action_masks=mask, deterministic=True) for observation, mask in pairs]
            )
        )

    rates = run_interleaved(
        {
            "predict": create_rate_trial(lambda: len([agent.predict(observation) for observation in observations])),
            "choose(state)": create_rate_trial(lambda: len([agent.choose(state) for state in states])),
            "MaskablePPO.predict, same model": create_predict_trial(ppo),
            "MaskablePPO.predict, its smaller default MLP": create_predict_trial(default_ppo),
            "a batch of 1,024": create_rate_trial(lambda: len(agent.act(positions))),
            "MaskablePPO.predict, a batch": create_rate_trial(
                lambda: len(ppo.predict(observations, action_masks=masks, deterministic=True)[0])
            ),
        }
    )
    for name, values in rates.items():
        print_measurement(name, values, "states/s")
    print_ratio("one state", rates["predict"], rates["MaskablePPO.predict, same model"], 10)
    print_ratio("a batch", rates["a batch of 1,024"], rates["MaskablePPO.predict, a batch"], 2)


def main():
    with limit_cores(1):
        benchmark_training()
        benchmark_inference()
    print("farkle evaluate heuristic --against max-score --games 100,000, start-up included")
    command = ("evaluate", "heuristic", "--against", "max-score", "--games", 100_000)
    print_measurement(
        "with --no-exact", run_interleaved({"": lambda: run_farkle(*command, "--no-exact")[0]}, 3)[""], "s"
    )
    print_measurement("with the regret of every move", [run_farkle(*command)[0]], "s")
