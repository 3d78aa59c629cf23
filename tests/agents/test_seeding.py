import random
import sys

import numpy as np

from farkle_agents import evaluate
from farkle_agents.seeding import seed_global_generators


def test_global_generators_are_seeded_and_restored():
    import torch

    def sample_each():
        return random.random(), np.random.random(), torch.rand(1).item()

    def seed_each(seed):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    seed_each(2)
    expected_inside = sample_each()
    seed_each(1)
    expected_outside = [sample_each(), sample_each()]
    seed_each(1)
    before = sample_each()
    with seed_global_generators(2):
        assert sample_each() == expected_inside
    assert [before, sample_each()] == expected_outside


def test_torch_is_seeded_when_imported_inside_block(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("seeds = []\nmanual_seed = seeds.append\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)  # restores the real module, or its absence, afterwards
    del sys.modules["torch"]
    with seed_global_generators(7):
        assert "torch" not in sys.modules
        import torch
    assert torch.seeds == [7]


def test_evaluation_is_reproducible_for_agent_using_global_generators(tmp_path):
    (tmp_path / "bot.py").write_text("""
import random
BANK_PROBABILITY = random.uniform(0.3, 1)

def play(observation, mask):
    return mask.nonzero()[0][-1 if random.random() < BANK_PROBABILITY else 0]
""")
    first, second = (evaluate(f"{tmp_path}/bot.py:play", ["random"], 20, exact=False).to_dict() for _ in range(2))
    assert first == second
