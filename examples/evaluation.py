"""The final evaluation that every training example runs."""

import farkle_agents


def check_beats_random(agent) -> None:
    """Print the win rate against `random`, and exit with an error unless its 95% interval is above 0.5."""
    result = farkle_agents.evaluate(agent, against=["random"], games=10_000, seed=1, exact=False).results[0]
    low, high = result.interval
    print(f"win rate against random: {result.win_share:.3f} [{low:.3f}, {high:.3f}]")
    if low <= 0.5:
        raise SystemExit(f"expected the lower bound of the win rate to exceed 0.5, got {low:.3f}")
