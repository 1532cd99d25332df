"""Clipping is total, and agrees with stock Opacus."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedwear_client.core.release import clipped_sum
from fedwear_common.errors import Refusal
from fedwear_common.privacy.mechanism import Mechanism, Noise

CLIPS = st.floats(1e-6, 1e6)
ROWS = arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(2, 40)))


def mechanism(dimension, clip=1.0, unit="segment"):
    return Mechanism(dimension, 3, Noise(unit=unit, trust="local", multiplier=1, clip=clip))


def summed(rows, by):
    return clipped_sum(iter([np.array_split(rows, 2, 1)]), by) * by.grid


@given(ROWS, CLIPS)
def test_any_unit_moves_the_sum_by_at_most_the_sensitivity(rows, clip):
    by = mechanism(rows.shape[1], clip)
    assert np.linalg.norm(summed(rows, by) - summed(rows[1:], by)) <= by.sensitivity


@given(arrays(np.float32, (1, 12), elements=st.floats(-(2.0**40), 2.0**40, width=32)), CLIPS)
def test_a_unit_is_shortened_to_the_clip_and_never_turned(row, clip):
    by, exact = mechanism(12, clip), row[0].astype(float)
    expected = exact * clip / max(np.linalg.norm(exact), clip)
    assert np.abs(summed(row, by) - expected).max() <= by.grid


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_unit_that_is_not_finite_counts_as_zero_and_is_logged(value, caplog):
    rows, by = np.array([[0.25, 0.5], [value, 1]], "f"), mechanism(2)
    assert summed(rows, by).tolist() == [0.25, 0.5]
    assert "1 of this device's 2 vectors are not finite" in caplog.text


def test_a_long_row_is_measured_exactly_enough():
    """Beside a few large values, a float32 norm of the whole row loses all the small ones."""
    row = np.full((1, 2**24), 2**-12.01, "f")
    row[0, :64] = 1
    by = mechanism(2**24, unit="subject")
    assert np.linalg.norm(clipped_sum(iter([[row]]), by) * by.grid) <= by.sensitivity


def test_a_subject_is_one_unit():
    with pytest.raises(ValueError, match="one unit"):
        summed(np.ones((2, 2), "f"), mechanism(2, unit="subject"))


@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_without_dp_nothing_is_cut_silently(value):
    with pytest.raises(Refusal, match="not finite"):
        summed(np.full((1, 2), value, "f"), Mechanism(2, 3, None))


def test_a_private_step_gives_the_clipped_sum_of_stock_opacus():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "private_step.py"))
    assert benchmark["Contest"].set_up(80, 100).difference() < 1e-3
