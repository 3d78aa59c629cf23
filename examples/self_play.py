"""Self-play on `AllSeatsEnv`: one policy plays both seats, and is trained by one-step actor-critic."""

import torch
from torch.distributions import Categorical

import farkle_agents
import farkle_env
from evaluation import check_beats_random
from ppo_single_file import build_mlp

NUM_ENVS, STEP_COUNT = 1_024, 1_500


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = farkle_env.AllSeatsEnv(NUM_ENVS, players=2, actions="compact")
    input_size = env.single_observation_space.shape[0]
    actor, critic = build_mlp(input_size, env.single_action_space.n), build_mlp(input_size, 1)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 2e-3)

    def compute_distribution(observations, masks) -> Categorical:
        logits = actor(torch.as_tensor(observations)).masked_fill(torch.as_tensor(masks) == 0, -1e8)
        return Categorical(logits=logits, validate_args=False)

    current = env.reset(seed=0)
    for _ in range(STEP_COUNT):
        distribution = compute_distribution(current.observation, current.action_mask)
        actions = distribution.sample()
        successor = env.step(actions.numpy())
        with torch.no_grad():
            # Values are for the player to move. The game is zero-sum, so a change of seat negates the value.
            sign = torch.as_tensor(successor.seat == current.seat) * 2 - 1
            next_value = sign * critic(torch.as_tensor(successor.observation)).squeeze(1)
            reward = torch.as_tensor(successor.rewards[range(NUM_ENVS), current.seat])
            target = torch.where(torch.as_tensor(successor.terminated | successor.truncated), reward, next_value)
        td_error = target - critic(torch.as_tensor(current.observation)).squeeze(1)
        loss = td_error**2 - td_error.detach() * distribution.log_prob(actions) - 0.002 * distribution.entropy()
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        current = successor

    def select_actions(observations, masks):
        return compute_distribution(observations, masks).mode.numpy()

    check_beats_random(farkle_agents.as_agent(select_actions, "compact", batch=True))


if __name__ == "__main__":
    main()
