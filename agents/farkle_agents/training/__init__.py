"""Training with MaskablePPO. `config`, `launcher`, `run_directory` and `warm_start` need no extra to import."""
