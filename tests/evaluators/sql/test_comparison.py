from collections import Counter
from decimal import Decimal
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_graph.evaluators.sql.comparison import fingerprint, same_rows


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (2, 2.0, True),
        (Decimal("10.50"), 10.5, True),
        (0.1 + 0.2, 0.3, True),
        (True, 1, True),
        (float("inf"), float("inf"), True),
        (2, "2", False),
        (None, "None", False),
        (None, 0, False),
        (1e-15, 0, False),
        (2**60, 2**60 + 1, False),
        (1234567890123.25, 1234567890123.26, False),
        ("a", "A", False),
    ],
)
def test_values(one, other, same):
    assert same_rows([[one]], [[other]], ordered=False) is same
    assert (fingerprint([[one]], ordered=False) == fingerprint([[other]], ordered=False)) is same


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 3), max_size=4), st.randoms(), st.booleans())
def test_it_agrees_with_trying_every_order_of_the_columns(rows, random, ordered):
    columns = [random.sample(column, len(column)) for column in zip(*rows, strict=True)]
    random.shuffle(columns)
    other = list(zip(*columns, strict=True))
    bag = list if ordered else Counter
    assert same_rows(other, rows, ordered=ordered) == any(
        bag(tuple(row[n] for n in order) for row in other) == bag(rows)
        for order in permutations(range(3))
    )


def test_repeats_and_extra_columns_count():
    assert not same_rows([[1], [1], [2]], [[1], [2], [2]], ordered=False)
    assert not same_rows([[1, 1]], [[1]], ordered=False)


def test_many_equal_columns_do_not_multiply_the_work():
    assert not same_rows(
        [[None] * 40 + [1, 1], [None] * 40 + [2, 2]],
        [[None] * 40 + [1, 2], [None] * 40 + [2, 1]],
        ordered=False,
    )
