import soak


def test_short_soak_preserves_invariants():
    decision_count, memory_peaks = soak.run_soak(300_000, games=64, steps=100, seed=1)
    assert decision_count >= 300_000 and len(memory_peaks) > 10
