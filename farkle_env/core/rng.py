"""Counter-based random numbers: each game has one stream for its dice and one for its policies."""

import numpy as np

from farkle_env._numba import inline
from farkle_env._utils import validate_integer
from farkle_env.core.game import Game

_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_NEXT_GAME_SALT, _POLICY_SALT = np.uint64(0xD1B54A32D192ED03), np.uint64(0x8CB92BA72F3D8DD7)


def derive_key(seed: int) -> int:
    """Return the 64-bit key for a non-negative seed of any size."""
    seed = validate_integer("seed", seed, 0)
    return seed if seed < 2**64 else int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


@inline
def generate_bits(key: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of the SplitMix64 generator whose initial state is `key`."""
    bits = key + np.uint64(counter) * _SPLITMIX_INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def sample_bounded_integer(bits: np.uint64, bound: int) -> int:
    """Map random bits to an integer in [0, bound), with a relative bias below `bound / 2**47`."""
    return (int(np.int64(bits >> np.uint64(17))) * bound) >> 47


@inline
def sample_uniform(bits: np.uint64) -> float:
    """Map random bits to a float in [0, 1)."""
    return float(bits >> np.uint64(11)) / 2.0**53


@inline
def advance_keys(game: Game) -> None:
    """Derive the next game's keys, which are independent of the moves of the current game."""
    game.policy_key = generate_bits(game.dice_key ^ _POLICY_SALT, 0)
    game.dice_key = generate_bits(game.dice_key ^ _NEXT_GAME_SALT, 0)


@inline
def generate_decision_bits(game: Game) -> np.uint64:
    """Return random bits for the current decision, independent of the dice."""
    return generate_bits(game.policy_key, game.decision_count)


@inline
def sample_decision_uniform(game: Game) -> float:
    """Return a float in [0, 1) for the current decision, independent of the dice."""
    return sample_uniform(generate_decision_bits(game))
