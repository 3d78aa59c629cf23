# A smoke test of a few seconds. The low target also makes the game quick to solve.
rules: {target: 2000, score_floor: -500}
steps: 500,000
games: 256
rollout_steps: 16
batch_size: 512
entropy: 0.05
checkpoint_every: 100,000
curve_games: 500
evaluation_games: 2,000
