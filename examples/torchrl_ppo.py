"""TorchRL's PPO with action masks, on the native vector environment."""

import gymnasium as gym
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import ExplorationType, GymWrapper, set_exploration_type
from torchrl.modules import MLP, MaskedCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import farkle_agents
from evaluation import check_beats_random
from farkle_env.wrappers import VectorMaskInObservation

NUM_ENVS, ROLLOUT_STEPS, UPDATE_COUNT, BATCH_SIZE = 512, 32, 40, 1_024


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    vector_env = gym.make_vec("farkle_env:Farkle-v1", NUM_ENVS, autoreset_mode="disabled")
    env = GymWrapper(VectorMaskInObservation(vector_env, "torchrl"), categorical_action_encoding=True)
    env.set_seed(0)
    input_size, output_size = vector_env.single_observation_space.shape[0], int(vector_env.single_action_space.n)
    actor = ProbabilisticActor(
        TensorDictModule(MLP(input_size, output_size, num_cells=[64, 64]), ["observation"], ["logits"]),
        in_keys={"logits": "logits", "mask": "action_mask"},
        distribution_class=MaskedCategorical,
        return_log_prob=True,
    )
    critic = ValueOperator(MLP(input_size, 1, num_cells=[64, 64]))
    estimate_advantages = GAE(gamma=1.0, lmbda=0.6, value_network=critic)
    objective = ClipPPOLoss(actor, critic, normalize_advantage=True)
    optimizer = torch.optim.Adam(objective.parameters(), 2e-3)

    current = env.reset()
    for _ in range(UPDATE_COUNT):
        transitions = []
        with torch.no_grad(), set_exploration_type(ExplorationType.RANDOM):
            for _ in range(ROLLOUT_STEPS):
                transition, current = env.step_and_maybe_reset(actor(current))
                transitions.append(transition)
            rollout = estimate_advantages(torch.stack(transitions, dim=1).refine_names(None, "time")).reshape(-1)
        for indices in torch.randperm(len(rollout)).split(BATCH_SIZE):
            losses = objective(rollout[indices])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimizer.step()

    @set_exploration_type(ExplorationType.MODE)
    def select_actions(observations, masks):
        batch = TensorDict(observation=observations, action_mask=masks > 0, batch_size=len(masks))
        return actor(batch)["action"].numpy()

    check_beats_random(farkle_agents.as_agent(select_actions, "compact", batch=True))


if __name__ == "__main__":
    main()
