"""Plots the critic that MaskablePPO learns against the exact V* of its environment."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from sb3_contrib import MaskablePPO

from farkle_agents.training.vec_env import FarkleVecEnv
from farkle_env.wrappers import VectorExactInfo


def create_env(env_count: int) -> gym.vector.VectorEnv:
    """Create a short game, which is solved in seconds. With the sparse reward, V* is 2 * win rate - 1."""
    rules = {"target": 2_000}
    return gym.make_vec("farkle_env:Farkle-v1", env_count, rules=rules, reward="sparse", autoreset_mode="same_step")


def compare_values(model: MaskablePPO) -> tuple[np.ndarray, np.ndarray]:
    """Return V* and the critic's estimate, for the states that the model's greedy policy visits."""
    env = VectorExactInfo(create_env(128))
    observations, info = env.reset(seed=1_000)
    exact_values, critic_values = [], []
    for _ in range(40):
        exact_values.append(info["state_value"])
        with torch.no_grad():
            critic_values.append(model.policy.predict_values(torch.as_tensor(observations)).numpy().ravel())
        actions, _ = model.predict(observations, action_masks=info["action_mask"], deterministic=True)
        observations, _, _, _, info = env.step(actions)
    return np.concatenate(exact_values), np.concatenate(critic_values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="critic.png", help="the path of the plot")
    output_path = parser.parse_args().out

    torch.set_num_threads(1)
    env = FarkleVecEnv(create_env(256))
    # gamma is 1 because V* is undiscounted.
    model = MaskablePPO(
        "MlpPolicy", env, gamma=1, n_steps=32, batch_size=512, n_epochs=4, learning_rate=2e-3, seed=0, device="cpu"
    )
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    for axes, step_count in zip(figure.subplots(1, 2, sharey=True), (50_000, 450_000), strict=True):
        model.learn(step_count, reset_num_timesteps=False)
        exact_values, critic_values = compare_values(model)
        error = np.sqrt(np.mean((critic_values - exact_values) ** 2))
        title = f"{model.num_timesteps:,} steps: RMS error {error:.2f}"
        print(title)
        axes.scatter(exact_values, critic_values, s=4, alpha=0.25, linewidths=0)
        axes.axline((0, 0), slope=1, color="black", linestyle="--", linewidth=1)
        axes.set(title=title, xlabel="V* against max-score", ylabel="critic", xticks=np.linspace(-1, 1, 5))
    figure.savefig(output_path, dpi=100)
    if error >= exact_values.std():
        raise SystemExit("the critic is no more accurate than a constant")


if __name__ == "__main__":
    main()
