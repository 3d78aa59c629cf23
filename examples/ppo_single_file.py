"""Masked PPO with no RL library, on the native vector environment."""

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

import farkle_agents
from evaluation import check_beats_random

NUM_ENVS, ROLLOUT_STEPS, UPDATE_COUNT, BATCH_SIZE = 512, 32, 60, 1_024
GAE_LAMBDA, CLIP_RANGE = 0.6, 0.2


def build_mlp(input_size: int, output_size: int) -> nn.Module:
    """Build an MLP with two hidden layers of 64 units."""
    return nn.Sequential(nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, output_size))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = gym.make_vec("farkle_env:Farkle-v1", NUM_ENVS, autoreset_mode="same_step")
    input_size = env.single_observation_space.shape[0]
    actor, critic = build_mlp(input_size, env.single_action_space.n), build_mlp(input_size, 1)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 2e-3)

    def compute_distribution(observations, masks) -> Categorical:
        logits = actor(torch.as_tensor(observations)).masked_fill(torch.as_tensor(masks) == 0, -1e8)
        return Categorical(logits=logits, validate_args=False)

    observations, info = env.reset(seed=0)
    for _ in range(UPDATE_COUNT):
        transitions = []
        with torch.no_grad():
            for _ in range(ROLLOUT_STEPS):
                policy_inputs = observations, info["action_mask"]
                distribution = compute_distribution(*policy_inputs)
                actions = distribution.sample()
                observations, rewards, terminated, truncated, info = env.step(actions.numpy())
                transitions.append(
                    (*policy_inputs, actions, distribution.log_prob(actions), rewards, ~(terminated | truncated))
                )
            columns = (
                torch.stack([torch.as_tensor(item) for item in column]) for column in zip(*transitions, strict=True)
            )
            states, masks, actions, log_probs, rewards, not_done = columns
            values = critic(torch.cat([states, torch.as_tensor(observations)[None]])).squeeze(2)
            advantages = rewards.float() + not_done * values[1:] - values[:-1]
            for step in reversed(range(ROLLOUT_STEPS - 1)):
                advantages[step] += GAE_LAMBDA * not_done[step] * advantages[step + 1]

        rollout = [
            column.flatten(0, 1) for column in (states, masks, actions, log_probs, advantages, advantages + values[:-1])
        ]
        for indices in torch.randperm(NUM_ENVS * ROLLOUT_STEPS).split(BATCH_SIZE):
            states, masks, actions, log_probs, advantages, returns = (column[indices] for column in rollout)
            distribution = compute_distribution(states, masks)
            ratio = (distribution.log_prob(actions) - log_probs).exp()
            advantages = (advantages - advantages.mean()) / advantages.std()
            surrogate = torch.min(ratio * advantages, ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages)
            loss = -surrogate - 0.01 * distribution.entropy() + 0.5 * (critic(states).squeeze(1) - returns) ** 2
            optimizer.zero_grad()
            loss.mean().backward()
            optimizer.step()

    def select_actions(observations, masks):
        return compute_distribution(observations, masks).mode.numpy()

    check_beats_random(farkle_agents.as_agent(select_actions, "compact", batch=True))


if __name__ == "__main__":
    main()
