"""Sweeps: training several settings over several seeds, and comparing them."""
