"""Plot docs/curves.png: python benchmarks/plot_curves.py LONG_RUN DEFAULT_RUN..."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import farkle_agents

if __name__ == "__main__":
    long_run, *default_runs = sys.argv[1:]
    baseline = farkle_agents.evaluate("max-score", ["optimal"], 20_000, seed=1).results[0].adjusted.win_share
    figure = Figure(figsize=(10, 4), layout="constrained")
    all_axes = figure.subplots(1, 2, sharey=True)
    for axes, runs, title in zip(
        all_axes, (default_runs, [long_run]), ("default config, one line per seed", "long config"), strict=True
    ):
        for run in runs:
            curve = np.genfromtxt(Path(run, "curve.csv"), delimiter=",", names=True)
            axes.plot(curve["steps"] / 1e6, curve["adjusted"], color="#1f5c8b", linewidth=1)
        axes.axhline(0.5, color="black", linestyle="--", linewidth=1, label="optimal play")
        axes.axhline(baseline, color="#c85a1e", linestyle="--", linewidth=1, label="max-score")
        axes.set(title=title, xlabel="million steps", ylim=(0.484, 0.501))
    all_axes[0].set_ylabel("adjusted win rate against optimal")
    all_axes[1].legend(loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs" / "curves.png", dpi=90)
