"""Throughput of the remaining features at small, typical and large sizes, to locate bottlenecks."""

import functools

import gymnasium as gym

import farkle_agents
from environments import create_farkle_trial, create_vector_trial
from farkle_env import PRESETS, Pool, wrappers
from timing import create_duration_trial, create_rate_trial, print_measurement, run_farkle

BATCH_SIZES = (64, 1_024, 10_240)


def select_highest_action(observation, mask):
    return 127 - mask[::-1].argmax()


def print_row(label, rates):
    print(f"  {label:<34}" + "".join(f"{value:>14,.0f}" for value in rates), flush=True)


def benchmark_environments():
    print(f"Agent steps per second, for one environment and for batches of {BATCH_SIZES}")
    variants = {f"rules {preset}": {"rules": preset} for preset in PRESETS}
    variants |= {
        "compact actions": {"actions": "compact"},
        "Farkle-v1": {"id": "Farkle-v1"},
        "eight players": {"opponents": ["max-score"] * 7},
        "solo": {"id": "FarkleSolo-v0"},
        **{f"against {name}": {"opponents": [name]} for name in ("random", "ppo", "optimal")},
        "against a Python function": {"opponents": [select_highest_action]},
        "against a pool of three": {"opponents": [Pool(["ppo", "heuristic", "max-score"])]},
    }
    for label, options in variants.items():
        options, steps = {"id": "Farkle-v0", **options}, 10 if label.endswith(("function", "optimal")) else 60
        vector_rates = (create_vector_trial(gym.make_vec(num_envs=size, **options), steps)[0]() for size in BATCH_SIZES)
        print_row(label, [create_farkle_trial(gym.make(**options), 500)[0](), *vector_rates])
    for mode, wrap in (("same_step", lambda env: env), ("disabled", ManualResetWrapper)):
        envs = (wrap(gym.make_vec("Farkle-v0", size, autoreset_mode=mode)) for size in BATCH_SIZES)
        print_row(f"{mode} autoreset", [0, *(create_vector_trial(env, 100)[0]() for env in envs)])
    for name, options in (("MaskInObservation", {}), ("ExactInfo", {"include_q_values": False}), ("ExactInfo", {})):
        single_wrapper, vector_wrapper = (
            functools.partial(getattr(wrappers, prefix + name), **options) for prefix in ("", "Vector")
        )
        vector_rates = (
            create_vector_trial(vector_wrapper(gym.make_vec("Farkle-v0", size)), 10)[0]() for size in BATCH_SIZES
        )
        label = f"{name} without q_values" if options else name
        print_row(label, [create_farkle_trial(single_wrapper(gym.make("Farkle-v0")), 500)[0](), *vector_rates])
    for mode in ("ansi", "rgb_array"):
        env = gym.make("Farkle-v0", render_mode=mode)
        env.reset(seed=0)
        print_row(f"render {mode}", [create_rate_trial(lambda env=env: len([env.render()]))()])


class ManualResetWrapper(gym.vector.VectorWrapper):
    def step(self, actions):
        _, _, terminated, truncated, _ = self.env.step(actions)
        if (is_done := terminated | truncated).any():
            self.env.reset(options={"reset_mask": is_done})


def measure_game_rate(play, games):
    return games / create_duration_trial(lambda: play(games))()


def benchmark_evaluation():
    print("Games per second, for 100, 1,000 and 10,000 games")
    for label, agent, exact in (
        ("evaluate ppo", "ppo", False),
        ("evaluate ppo, with regret", "ppo", True),
        ("evaluate a Python function", select_highest_action, False),
        ("evaluate search", "search", False),
    ):

        def play_games(games, agent=agent, exact=exact):
            farkle_agents.evaluate(agent, ["max-score"], games, exact=exact)

        play_games(1)
        print_row(label, [measure_game_rate(play_games, games) for games in (100, 1_000, 10_000)])


def benchmark_commands():
    print("Commands with minimal workloads, start-up included")
    for command in (
        "--help",
        "solve",
        "evaluate ppo --games 1",
        "tournament random ppo --games 4",
        "dataset random --id a-v0 --games 1",
        "train --steps 1 --no-exact",
    ):
        print_measurement(f"farkle {command}", [run_farkle(*command.split(), MINARI_DATASETS_PATH="datasets")[0]], "s")


def main():
    benchmark_environments()
    benchmark_evaluation()
    benchmark_commands()
