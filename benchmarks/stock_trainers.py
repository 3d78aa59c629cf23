"""Trains Stable-Baselines3's algorithms with default hyperparameters, and draws docs/stock-trainers.png.

`python benchmarks/stock_trainers.py OUTPUT_DIRECTORY` trains the runs that the directory lacks, at about two minutes
each, then prints the table and draws the curves. Options select a subset of the runs, for parallel processes.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

import farkle_agents

ALGORITHMS = {"MaskablePPO": MaskablePPO, "PPO": PPO, "DQN": DQN}
ENV_COLORS = {"Farkle-v1": "#1f5c8b", "Farkle-v0": "#c85a1e"}
STEP_COUNT, CHECKPOINT_INTERVAL = 100_000, 10_000
CHECKPOINT_GAME_COUNT, FINAL_GAME_COUNT = 2_000, 20_000
EVALUATION_SEED = 7_310_000
BEST_RESPONSE_WIN_RATE = 0.512  # the mean over seats of `farkle solve --opponent max-score`
FIGURE_PATH = Path(__file__).parent.parent / "docs" / "stock-trainers.png"


def measure_win_rate(model: BaseAlgorithm, env_id: str) -> float:
    """Return the greedy policy's win rate over the first episode of each game of a vector environment."""
    env = gym.make_vec(f"farkle_env:{env_id}", CHECKPOINT_GAME_COUNT)
    observations, info = env.reset(seed=EVALUATION_SEED)
    returns, is_running = np.zeros(env.num_envs), np.ones(env.num_envs, bool)
    while is_running.any():
        mask_argument = {"action_masks": info["action_mask"]} if isinstance(model, MaskablePPO) else {}
        actions, _ = model.predict(observations, deterministic=True, **mask_argument)
        observations, rewards, terminated, truncated, info = env.step(actions)
        returns += rewards * is_running
        is_running &= ~(terminated | truncated)
    return float(returns.mean() + 1) / 2


class CurveCallback(BaseCallback):
    """Records (steps, win rate) at the start, at each checkpoint and after the last update."""

    def __init__(self, env_id: str) -> None:
        super().__init__()
        self.env_id = env_id
        self.curve: list[tuple[int, float]] = []

    def record_checkpoint(self) -> None:
        self.curve.append((self.model.num_timesteps, measure_win_rate(self.model, self.env_id)))

    _on_training_start = _on_training_end = record_checkpoint

    def _on_step(self) -> bool:
        if self.num_timesteps % CHECKPOINT_INTERVAL == 0 and self.num_timesteps < STEP_COUNT:
            self.record_checkpoint()
        return True


def train_model(env_id: str, algorithm: str, seed: int, run_path: Path) -> None:
    """Write the model and its learning curve to `run_path` with the suffixes .zip and .json."""
    model = ALGORITHMS[algorithm]("MlpPolicy", gym.make(f"farkle_env:{env_id}"), seed=seed, device="cpu")
    callback = CurveCallback(env_id)
    model.learn(STEP_COUNT, callback).save(run_path.with_suffix(".zip"))
    run_path.with_suffix(".json").write_text(json.dumps(callback.curve))
    print(f"{run_path.name}: {callback.curve[-1][1]:.3f}")


def print_table(output_directory: Path) -> None:
    """Print the win rates of the saved `Farkle-v1` models, by seed."""
    for algorithm in ALGORITHMS:
        results = [
            farkle_agents.evaluate(str(path), ["max-score"], FINAL_GAME_COUNT, EVALUATION_SEED, exact=False).results[0]
            for path in sorted(output_directory.glob(f"Farkle-v1_{algorithm}_*.zip"))
        ]
        cells = ["{:.3f} [{:.3f}, {:.3f}]".format(result.win_share, *result.interval) for result in results]
        median = np.median([result.win_share for result in results])
        print(f"| {algorithm} | {median:.3f} | {' | '.join(cells)} |")


def draw_curves(output_directory: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, len(ALGORITHMS), sharey=True)
    for panel, algorithm in zip(panels, ALGORITHMS, strict=True):
        for env_id, color in ENV_COLORS.items():
            paths = sorted(output_directory.glob(f"{env_id}_{algorithm}_*.json"))
            curves = np.array([json.loads(path.read_text()) for path in paths])
            steps, win_rates = curves[0, :, 0] / 1_000, curves[:, :, 1]
            panel.plot(steps, win_rates.T, color=color, linewidth=0.6, alpha=0.4)
            panel.plot(steps, np.median(win_rates, axis=0), color=color, label=f"{env_id} (n = {len(paths)})")
        panel.axhline(BEST_RESPONSE_WIN_RATE, color="black", linestyle="--", linewidth=1, label="best response")
        panel.set(title=algorithm, xlabel="thousand steps", ylim=(-0.02, 0.54))
        panel.legend(loc=(0.4, 0.1))
    panels[0].set_ylabel("greedy win rate against max-score")
    figure.savefig(FIGURE_PATH, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--envs", nargs="+", choices=ENV_COLORS, default=list(ENV_COLORS))
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--train-only", action="store_true", help="skip the table and the figure")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)  # faster, with the same results
    warnings.filterwarnings("ignore", ".*illegal", UserWarning)  # expected from algorithms without masks
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for env_id, algorithm, seed in itertools.product(arguments.envs, arguments.algorithms, arguments.seeds):
        run_path = arguments.output_directory / f"{env_id}_{algorithm}_{seed}"
        if not run_path.with_suffix(".json").exists():
            train_model(env_id, algorithm, seed, run_path)
    if not arguments.train_only:
        print_table(arguments.output_directory)
        draw_curves(arguments.output_directory)


if __name__ == "__main__":
    main()
