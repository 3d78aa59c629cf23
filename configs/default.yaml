# The package defaults, written out as a template. `make train` runs this config.
rules: lite
opponents: [self]
start_states: random
actions: compact
seed: 0
steps: 10,000,000

games: 1024
rollout_steps: 8
batch_size: 1024
epochs: 1
layers: [64, 64]
optimizer: auto
learning_rate: 3e-3
entropy: 0.12
gamma: 1
gae_lambda: 0.3
