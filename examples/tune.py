"""Hyperparameter search with Optuna. The solver scores each trial, and is not used in training."""

import argparse
import tempfile

import optuna

import farkle_agents
from farkle_agents.training.config import TrainConfig

FIRST_SEED = 1_000
"""The first training seed of each trial. Reported results use other seeds."""


def score_trial(trial: optuna.Trial, options: argparse.Namespace) -> float:
    """Train with the trial's hyperparameters, and return the IQM of the adjusted win rate against `optimal`."""
    config = TrainConfig(
        learning_rate=trial.suggest_float("learning_rate", 5e-4, 1e-2, log=True),
        entropy=trial.suggest_float("entropy", 0.01, 1.0, log=True),
        gae_lambda=trial.suggest_float("gae_lambda", 0.1, 0.7),
        batch_size=trial.suggest_categorical("batch_size", [512, 1_024, 2_048]),
        seed=FIRST_SEED,
        steps=options.steps,
        curve_games=0,
        evaluation_games=3_000,
    )
    with tempfile.TemporaryDirectory() as output_directory:
        result = farkle_agents.sweep(config, seeds=options.seeds, jobs=options.jobs, out=output_directory)
    if result.failures:
        raise optuna.TrialPruned(result.failures[0].cause)
    return result.settings[0].iqm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--steps", type=int, default=8_000_000)
    parser.add_argument("--seeds", type=int, default=1, help="runs per trial")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5))
    defaults = TrainConfig()
    study.enqueue_trial(
        {name: getattr(defaults, name) for name in ("learning_rate", "entropy", "gae_lambda", "batch_size")}
    )
    study.optimize(lambda trial: score_trial(trial, options), options.trials)
    print(f"maximum adjusted win rate against optimal: {study.best_value:.4f}, with {study.best_params}")


if __name__ == "__main__":
    main()
