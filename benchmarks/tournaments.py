"""Tournament overhead, parallel scaling and peak memory."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

import farkle_agents
from farkle_agents.models.model_file import Model, read_model
from farkle_agents.players.shipped import MODEL_FILES, MODELS
from timing import create_duration_trial, print_measurement, print_ratio, run_farkle, run_interleaved


def write_checkpoints(directory, count):
    """Write perturbed copies of the pretrained model, which have the inference cost of a run's checkpoints."""
    model, rng = read_model(MODELS / MODEL_FILES[2]), np.random.default_rng(0)
    for index in range(count):
        weights = {
            name: tensor * rng.normal(1, 0.01, tensor.shape).astype(np.float32)
            for name, tensor in model.weights.items()
        }
        Model(model.header, weights).save(Path(directory, f"{index:02d}.safetensors"))


def main():
    print("Tournaments of models, 2,000 games per match, with regret")
    with tempfile.TemporaryDirectory() as three_models, tempfile.TemporaryDirectory() as twenty_models:
        for directory, count in ((three_models, 3), (twenty_models, 20)):
            write_checkpoints(directory, count)

        def run_tournament():
            with tempfile.TemporaryDirectory() as out:
                farkle_agents.tournament([three_models], 2_000, out=out)

        def run_matches():
            for agent, opponent in itertools.combinations(Path(three_models).iterdir(), 2):
                farkle_agents.evaluate(agent, [opponent], 2_000)

        seconds = run_interleaved(
            {"tournament": create_duration_trial(run_tournament), "direct": create_duration_trial(run_matches)}, 3
        )
        print_ratio("cost, against the matches played directly (at most 1.2)", seconds["tournament"], seconds["direct"])
        one_job, two_jobs = (run_farkle("tournament", twenty_models, "--jobs", jobs)[0] for jobs in (1, 2))
        print_measurement("twenty models, two jobs, start-up included", [two_jobs], "s")
        print_ratio("against one job", [one_job], [two_jobs], 1.7)
    for games in (20_000, 2_000_000):
        megabytes = run_farkle("tournament", "heuristic", "max-score", "--games", games, "--no-exact")[1]
        print_measurement(f"peak memory of a match of {games:,} games", [megabytes], "MB")
