# This config trained the pretrained two-player `ppo`. Larger batches and smaller steps lower the noise floor.
steps: 80,000,000
games: 4096
rollout_steps: 4
batch_size: 4096
learning_rate: 1e-3
entropy: 0.05
checkpoint_every: 4,000,000
