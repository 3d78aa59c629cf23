import pytest

from farkle_agents.models.model_file import read_model
from farkle_agents.training.config import TrainConfig
from farkle_agents.training.self_play import OpponentPools
from helpers import STORED


def get_probabilities(pool):
    return [(agent.name, weight / sum(pool.members.values())) for agent, weight in pool.members.items()]


@pytest.mark.parametrize("snapshot_count", [0, 1, 2, 3])
def test_snapshots_take_self_play_fraction_from_weighted_pool(snapshot_count):
    config = TrainConfig(opponents=[{"max-score": 6, "heuristic": 2}, "random"], self_play=0.5, self_play_copies=2)
    opponents = OpponentPools(config)
    for _ in range(snapshot_count):
        opponents.add_snapshot(read_model(STORED / "run"))
    snapshots = [[], [("snapshot", 0.5)], [("snapshot", 0.25)] * 2][min(snapshot_count, 2)]
    remainder = 0.5 if snapshots else 1
    assert [get_probabilities(pool) for pool in opponents.pools] == [
        [("heuristic", 0.25 * remainder), ("max-score", 0.75 * remainder), *snapshots],
        [("random", remainder), *snapshots],
    ]
