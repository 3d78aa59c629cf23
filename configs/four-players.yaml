# Four players. This config trained the pretrained four-player `ppo`.
opponents: [max-score, max-score, max-score]
start_states: opening
steps: 60,000,000
games: 4096
rollout_steps: 4
batch_size: 4096
learning_rate: 1.5e-3
entropy: 0.05
checkpoint_every: 4,000,000
