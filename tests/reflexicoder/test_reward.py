import doctest
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_graph.errors import InputError
from reflexion_graph.reflexicoder import reward, trajectory_reward
from reflexion_graph.reflexicoder.reward import Formula

score = st.sampled_from([0.0, 1.0, 0.99999]) | st.floats(0, 1)
scores = st.lists(score, min_size=2, max_size=14)


def ordered(values):
    return trajectory_reward(values, preset="ordered").total


def test_published_matches_the_authors_values(shared_data):
    lines = (shared_data / "reward" / "published.jsonl").read_text().splitlines()
    assert lines
    for row in map(json.loads, lines):
        found = trajectory_reward(row.pop("scores"), preset="published")
        assert {name: getattr(found, name) for name in row} == pytest.approx(row, abs=1e-6, rel=0)


def test_the_worked_examples():
    assert doctest.testmod(reward) == (0, 2)


def test_the_cycle_penalty_starts_at_the_sixth_reflection():
    assert trajectory_reward([1] * 6).cycle == 1
    assert trajectory_reward([1] * 7).cycle == pytest.approx(math.exp(-0.15) * 1.1 / 1.9)


@settings(max_examples=300)
@given(scores, st.floats(0, 1), st.data())
@pytest.mark.slow
def test_ordered_never_pays_for_a_lower_score(values, factor, data):
    for place in (0, data.draw(st.integers(0, len(values) - 1))):
        lowered = [*values[:place], values[place] * factor, *values[place + 1 :]]
        assert ordered(lowered) <= ordered(values) + 1e-12


@settings(max_examples=300)
@pytest.mark.slow
@given(scores, score.filter(lambda last: last < 1))
def test_ordered_ranks_right_then_fixed_then_wrong(values, last):
    assert ordered([1, 1]) > ordered([0, 1]) > ordered([0, 0, 1]) > ordered([*values[1:], last])


@pytest.mark.parametrize("preset", ["published", "ordered"])
def test_a_broken_format_earns_nothing(preset):
    assert trajectory_reward([1, 1], preset, well_formed=False).total == 0
    assert trajectory_reward([1], preset).total == trajectory_reward([], preset).total == 0


@pytest.mark.parametrize("preset", ["published", "ordered"])
def test_each_part_can_be_switched_off(preset):
    values = [0, 0.5, 0, 0, 1, 0, 1]
    whole = trajectory_reward(values, preset)
    p, q, e = whole.cycle, whole.quality, whole.efficiency
    expected = {
        "format": p * (q / 2 + e),
        "cycle": 1 + q / 2 + e,
        "quality": 1 + p * e,
        "efficiency": 1 + p * q / 2,
    }
    for part, total in expected.items():
        assert trajectory_reward(values, preset, without=part).total == pytest.approx(total)
        assert total != pytest.approx(whole.total)
    assert trajectory_reward([1], preset, well_formed=False, without=["format"]).total > 0


@pytest.mark.parametrize("name", sorted(Formula.model_fields.keys() - {"preset", "without"}))
def test_every_constant_is_a_setting(name):
    values = [0, 0, 0.5, 0.55, 1, 1, 0.9]
    default = Formula.model_fields[name].default
    other = {"tolerance": 0.2}.get(name, default + 1 if type(default) is int else default * 1.5)
    preset = "ordered" if name == "partial_credit" else "published"
    assert trajectory_reward(values, preset, **{name: other}) != trajectory_reward(values, preset)


def test_a_model_that_loops_gets_a_finite_reward():
    assert trajectory_reward([1] * 20_000).total == pytest.approx(1)


@pytest.mark.parametrize("bad", [7, -0.1, math.nan, None, "1"])
def test_a_score_out_of_range_is_refused(bad):
    with pytest.raises(InputError, match="from 0 to 1"):
        trajectory_reward([0, bad])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preset": "best"}, "'published' or 'ordered'"),
        ({"without": ["speed"]}, "'efficiency'"),
        ({"quality_wieght": 1}, "Did you mean 'quality_weight'"),
        ({"step_scale": 0}, "step_scale"),
    ],
)
def test_a_bad_setting_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        trajectory_reward([0, 1], **options)
