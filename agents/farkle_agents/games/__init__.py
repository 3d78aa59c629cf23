"""Individual games: records, per-move regret, and interactive play in the terminal."""
