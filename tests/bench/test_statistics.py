import random

import pytest

from reflexion_graph.bench.figures import paired_difference, pass_at_k, share


@pytest.mark.parametrize(
    ("passed", "tasks", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)]
)
def test_wilson_intervals(passed, tasks, low, high):
    found = share([1] * passed + [0] * (tasks - passed))
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


def test_the_paired_interval_covers_the_truth_and_is_narrower_than_an_unpaired_one():
    rng = random.Random(0)
    covered = 0
    for _ in range(500):
        pairs = rng.choices([(1, 1), (1, 0), (0, 1), (0, 0)], [45, 12, 2, 41], k=100)
        found = paired_difference(*zip(*pairs, strict=True))
        covered += found.low <= 0.10 <= found.high
        assert found.high - found.low < 0.25
    assert 0.93 <= covered / 500 <= 0.985


def test_a_few_ties_are_not_certainty():
    found = paired_difference([1, 0, 1], [1, 0, 1])
    assert found.value == 0
    assert found.high == -found.low == pytest.approx(0.554, abs=1e-3)


def test_pass_at_k():
    assert pass_at_k([True, False, False, False], 2) == pytest.approx(0.5)
    assert pass_at_k([True, True, False], 2) == 1
    assert pass_at_k([False] * 3, 3) == 0
