import json
import shutil

import pytest

from farkle_agents.tournaments.store import Store
from helpers import STORED


@pytest.fixture
def store(tmp_path):
    return Store(shutil.copytree(STORED / "tournament", tmp_path / "out"), {}, [])


def test_chunk_round_trip_keeps_stored_keys_and_values(store):
    expected = json.loads((store.directory / "chunks/0000000.json").read_text())["tally"]
    for regret in expected["grades"]:
        regret |= {"unforced_decisions": 0, "unforced_optimal_moves": 0, "unusable_reply_regret": 0}
    expected["replies"] = {}
    store.write_chunk(1, store.read_chunk(0))
    assert json.loads((store.directory / "chunks/0000001.json").read_text()) == {"format": 3, "tally": expected}


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda chunk: chunk.pop("grades"),
        lambda chunk: chunk.update(score="text"),
        lambda chunk: chunk.update(by_seat=None),
        lambda chunk: chunk["by_rotation"].pop(),
        lambda chunk: chunk["grades"][0].pop("decisions"),
        lambda chunk: chunk["grades"][0]["banking"].pop(),
        lambda chunk: chunk["grades"][0]["worst"][0]["state"].pop("dice"),
    ],
)
def test_corrupt_chunk_reads_as_missing(store, corrupt):
    data = json.loads((store.directory / "chunks/0000000.json").read_text())
    corrupt(data["tally"])
    (store.directory / "chunks/0000000.json").write_text(json.dumps(data))
    assert store.read_chunk(0) is None
