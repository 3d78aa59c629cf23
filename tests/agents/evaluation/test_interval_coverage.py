"""The coverage and width of the 95% intervals, on real games.

Games are independently seeded, so disjoint blocks of one long run are equivalent to evaluations with different seeds.
"""

import dataclasses
import functools
import itertools
from pathlib import Path

import numpy as np
import pytest

from farkle_agents import evaluate, load
from farkle_agents.evaluation.evaluator import MatchResult
from farkle_agents.evaluation.match import iterate_chunks, play_chunk, reset_chunk
from farkle_agents.evaluation.regret import RegretTracker
from farkle_agents.evaluation.statistics import FOLD_COUNT, compute_moments, estimate_mean
from farkle_agents.tournaments.results import TournamentSettings, summarize_results
from farkle_env import load_rules
from farkle_env.engine.engine import Engine
from farkle_env.solver import solve
from helpers import SHORT_RULES

LITE_RULES = load_rules("lite")
# These games have far fewer moves to analyze, which makes 400 samples of 1,000 games affordable.
SHORT_GAME_RULES = load_rules(SHORT_RULES)
SHORT_SOLO_RULES = load_rules({"solo_rounds": 2})
MIN_BLOCK_COUNT = 400
MAX_BLOCK_COUNT = 1_000
MIN_COVERAGE = 0.93
SEED = 12


@functools.cache
def play_games(rules, agent_names, game_count, paired=False, stream=0):
    """Return the first agent's result and control variate in each game, with shape (game_count, 2)."""
    agents, solution, chunks = [load(name) for name in agent_names], solve(rules, len(agent_names)), []
    for game_indices in iterate_chunks(game_count):
        tracker = RegretTracker(solution, len(game_indices))
        engine = Engine(rules, agents, len(game_indices), move_callback=tracker)
        reset_chunk(engine, game_indices, SEED, paired, stream)
        engine.advance(engine.all_indices)
        positions = engine.get_positions()
        results_by_seat = positions.games["scores"] * 1.0 if len(agents) == 1 else positions.win_shares()
        results = results_by_seat[engine.all_indices, positions.games["seat"]]
        chunks.append(np.stack([results, tracker.compute_control_variate(positions, results)], axis=1))
    return np.concatenate(chunks)


def split_blocks(samples, block_size):
    block_count = min(len(samples) // block_size, MAX_BLOCK_COUNT)
    assert block_count >= MIN_BLOCK_COUNT
    return samples[: block_count * block_size].reshape(block_count, block_size, 2)


def compute_reference_mean(samples):
    """Return the plain mean of the results or of the regret identity, whichever is more precise."""
    results, control_variates = samples.T
    assert abs(control_variates.mean()) < 4 * control_variates.std() / np.sqrt(len(samples))
    return min(results, results - control_variates, key=np.var).mean()


def sum_moments(samples, stratum_count):
    rotations, strata = np.divmod(np.arange(len(samples)), stratum_count)
    return compute_moments(*samples.T, strata, rotations % FOLD_COUNT, stratum_count)


def play_template_chunk(rules, agent_names, game_count):
    agents = [load(name) for name in agent_names]
    return play_chunk(rules, agents, range(game_count), SEED, solve(rules, len(agents)))


def is_covered(value, estimate):
    return estimate.interval[0] <= value <= estimate.interval[1]


def assert_coverage(coverage):
    print(*(f"{key}: {value:.3f}" for key, value in coverage.items()), sep="\n")
    assert {key: value for key, value in coverage.items() if value < MIN_COVERAGE} == {}


def measure_evaluation_coverage(rules, agent_names, game_counts):
    """Return the coverage of each estimate at each game count."""
    player_count, coverage = len(agent_names), {}
    samples = play_games(rules, agent_names, MIN_BLOCK_COUNT * max(game_counts))
    template = play_template_chunk(rules, agent_names, 10)
    assert sum_moments(samples[:10], player_count) == pytest.approx(template.by_seat)
    for game_count in game_counts:
        blocks = split_blocks(samples, game_count)
        # The reference of each half of the blocks comes from games outside that half, so the two are independent.
        boundary = len(blocks) // 2 * game_count
        references = [
            [compute_reference_mean(other_games[seat::player_count]) for seat in range(player_count)]
            for other_games in (samples[boundary:], np.delete(samples, np.s_[boundary : 2 * boundary], axis=0))
        ]
        rows = []
        for index, block in enumerate(blocks):
            seat_means = references[index >= len(blocks) // 2]
            result = MatchResult.from_statistics(
                dataclasses.replace(template, by_seat=sum_moments(block, player_count)), None
            )
            rows.append(
                [is_covered(np.mean(seat_means), estimate) for estimate in (result, result.adjusted)]
                + [is_covered(mean, estimate) for mean, estimate in zip(seat_means, result.by_seat, strict=True)]
            )
        names = ["unadjusted", "adjusted", *(f"seat {seat}" for seat in range(player_count))]
        coverage |= {(name, game_count): value for name, value in zip(names, np.mean(rows, axis=0), strict=True)}
    return coverage


# The widths of the unadjusted and adjusted intervals of release 0.1.1, which did not allow for skew, at 20,000 games.
BASELINE_WIDTHS = {
    ("max-score",): (45.66, 0.01992),
    ("random",): (35.80, 25.08),
    ("max-score", "optimal"): (0.01379, 0.0006618),
    ("random", "max-score"): (0.002358, 0.002179),
}


@pytest.mark.parametrize("agent_names", [("max-score",), ("max-score", "optimal")], ids="-vs-".join)
def test_small_evaluation_intervals_cover_mean(agent_names):
    assert_coverage(measure_evaluation_coverage(LITE_RULES, agent_names, [10, 30]))


@pytest.mark.verify
@pytest.mark.parametrize("agent_names", [*BASELINE_WIDTHS, ("ppo", "optimal")], ids="-vs-".join)
def test_full_game_intervals_cover_mean(agent_names):
    assert_coverage(measure_evaluation_coverage(LITE_RULES, agent_names, [10, 30, 100]))


@pytest.mark.verify
@pytest.mark.parametrize("agent_names", BASELINE_WIDTHS, ids="-vs-".join)
def test_short_game_intervals_cover_mean(agent_names):
    rules = SHORT_SOLO_RULES if len(agent_names) == 1 else SHORT_GAME_RULES
    assert_coverage(measure_evaluation_coverage(rules, agent_names, [10, 30, 100, 300, 1_000]))


@pytest.mark.verify
@pytest.mark.parametrize("agent_names", BASELINE_WIDTHS, ids="-vs-".join)
def test_skew_correction_widens_large_sample_intervals_at_most_25_percent(agent_names):
    samples = play_games(LITE_RULES, agent_names, MIN_BLOCK_COUNT * 100)[:20_000]
    moments = sum_moments(samples, len(agent_names))
    for adjusted, baseline_width in zip((False, True), BASELINE_WIDTHS[agent_names], strict=True):
        estimate = estimate_mean(moments, len(agent_names) == 1, adjusted)
        assert 1 <= np.ptp(estimate.interval) / baseline_width <= 1.25


@pytest.mark.verify
def test_skew_correction_widens_near_optimal_interval_at_most_25_percent():
    """The model is fixed, because the correction grows as the regret falls: it is 48% for the pretrained `ppo`."""
    baseline_width, model_path = 7.974e-5, Path(__file__).with_name("near-optimal.safetensors")
    estimate = evaluate(model_path, ["optimal"], 20_000, seed=20_270_104).results[0].adjusted
    assert 1 <= np.ptp(estimate.interval) / baseline_width <= 1.25


@pytest.mark.verify
def test_tournament_intervals_cover_win_rates_ratings_and_gaps():
    names, game_counts, coverage = ["random", "heuristic", "max-score"], [10, 30, 60, 200], {}
    template = play_template_chunk(SHORT_GAME_RULES, names[:2], 2)
    run_length = MIN_BLOCK_COUNT * max(game_counts)
    rotations = {
        matchup: play_games(SHORT_GAME_RULES, tuple(names[index] for index in matchup), run_length, True, stream)
        .reshape(-1, 2, 2)
        .mean(axis=1)
        for stream, matchup in enumerate(itertools.combinations(range(len(names)), 2))
    }

    def summarize_tournament(samples_by_match):
        statistics = {
            matchup: dataclasses.replace(
                template,
                by_seat=sum_moments(samples.repeat(2, axis=0), 2),
                by_rotation=np.stack([sum_moments(samples, 1), sum_moments([1, 0] - samples, 1)]),
            )
            for matchup, samples in zip(rotations, samples_by_match, strict=True)
        }
        settings = TournamentSettings(SHORT_GAME_RULES, 2, SEED, 2 * len(samples_by_match[0]))
        return summarize_results(names, {}, statistics, [], settings)

    # Real agents fit the Bradley-Terry model only approximately, so a true rating is the limit of a long run.
    ratings = {standing.agent: standing.rating for standing in summarize_tournament([*rotations.values()]).standings}
    shares = [compute_reference_mean(samples) for samples in rotations.values()]
    for game_count in game_counts:
        blocks = [split_blocks(samples, game_count // 2) for samples in rotations.values()]
        results = [summarize_tournament(samples_by_match) for samples_by_match in zip(*blocks, strict=True)]
        for (index, share), kind in itertools.product(enumerate(shares), ("unadjusted", "adjusted")):
            estimates = [getattr(result.matches[index], kind)[0] for result in results]
            coverage[f"match {index} {kind}", game_count] = np.mean([is_covered(share, each) for each in estimates])
        for name in names:
            standings = [standing for result in results for standing in result.standings if standing.agent == name]
            coverage[f"rating of {name}", game_count] = np.mean([is_covered(ratings[name], each) for each in standings])
        for rank in range(len(names) - 1):
            comparisons = [result.comparisons[rank] for result in results]
            coverage[f"gap {rank}", game_count] = np.mean(
                [is_covered(ratings[each.better] - ratings[each.worse], each) for each in comparisons]
            )
    assert_coverage(coverage)
