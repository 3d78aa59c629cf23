"""sb3-contrib's MaskablePPO on the single environment, with no wrapper and default hyperparameters."""

import gymnasium as gym
from sb3_contrib import MaskablePPO

import farkle_agents
from evaluation import check_beats_random


def main() -> None:
    env = gym.make("farkle_env:Farkle-v1")
    model = MaskablePPO("MlpPolicy", env, seed=0, device="cpu")
    model.learn(40_000)

    def select_actions(observations, masks):
        return model.predict(observations, action_masks=masks, deterministic=True)[0]

    check_beats_random(farkle_agents.as_agent(select_actions, "compact", batch=True))


if __name__ == "__main__":
    main()
