"""Matches between agents, and their statistics: win rates, confidence intervals, regret and ratings."""
