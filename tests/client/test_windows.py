import itertools
from dataclasses import astuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedwear_client.backends.pytorch.examples import draw_by_class
from fedwear_client.recordings.prepared import Labels, Prepared, Spans
from fedwear_client.recordings.windows import UNLABELLED, Windows


def spans(sizes, values):
    """Consecutive runs of rows; a value of None leaves a run out."""
    stop, kept = np.cumsum(sizes, dtype=np.int64), np.array([v is not None for v in values], bool)
    return Spans((stop - sizes)[kept], stop[kept], np.array(values, float)[kept])


def prepared(sizes, labels=((), ())):
    signal = np.arange(sum(sizes), dtype=np.float32)[:, None]
    marked = spans(np.array(labels[0], np.int64), labels[1])
    labels = {
        "kind": Labels(*astuple(marked), ("B", "a", "new")),
        "score": Labels(*astuple(marked)),
    }
    return Prepared(signal, spans(np.array(sizes), [0] * len(sizes)), labels)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(2, 15), st.integers(1, 15))
def test_windows_fill_each_stretch_and_never_cross_one(sizes, length, hop):
    windows = Windows.cut(prepared(sizes), length, hop)
    edges = np.cumsum([0, *sizes]).tolist()
    expected = [
        list(range(first, first + length))
        for start, stop in itertools.pairwise(edges)
        for first in range(start, stop - length + 1, hop)
    ]
    assert windows.rows(np.arange(len(windows)))[..., 0].tolist() == expected


@given(
    st.lists(
        st.tuples(st.integers(1, 12), st.sampled_from([None, 0, 1, 2])), min_size=1, max_size=12
    )
)
def test_a_window_takes_the_label_that_covers_most_of_it(runs):
    sizes, values = zip(*runs, strict=True)
    rows = np.repeat(np.array(values, float), sizes)
    windows = Windows.cut(prepared([len(rows)], (sizes, values)), 8, 3)
    labels = zip(
        windows.first, windows.classes("kind", ("a", "b")), windows.scores("score"), strict=True
    )
    for first, activity, score in labels:
        inside = rows[first : first + 8][~np.isnan(rows[first : first + 8])]
        if len(inside) <= 4:
            assert activity == UNLABELLED
            assert np.isnan(score)
        else:
            counts = np.bincount(inside.astype(int), minlength=3)[[1, 0, 2]]
            assert counts[activity] == counts.max()
            assert abs(score - inside.mean()) < 1e-5


def test_thinning_keeps_the_stated_share_of_each_class_over_a_cohort():
    classes, rng = np.repeat([UNLABELLED, 0, 1], [50, 30, 170]), np.random.default_rng(0)
    kept = np.mean([draw_by_class(classes, 0.01, rng, anchor=False) for _ in range(2000)], 0)
    assert kept[classes == UNLABELLED].sum() == 0
    np.testing.assert_allclose([kept[classes == c].mean() for c in (0, 1)], 0.01, rtol=0.1)
    assert set(classes[draw_by_class(classes, 1e-6, rng, anchor=True)]) == {0, 1}


@given(st.lists(st.integers(4, 40), min_size=1, max_size=6), st.integers(0, 5))
def test_a_neighbour_is_within_reach_and_never_across_a_gap(sizes, reach):
    windows = Windows.cut(prepared(sizes), 4, 2)
    own = np.arange(len(windows)).repeat(200)
    near = windows.nearby(own, reach, np.random.default_rng(0))
    assert (windows.stretch[near] == windows.stretch[own]).all()
    assert abs(near - own).max() == min(reach, np.bincount(windows.stretch).max() - 1)


def test_labelling_windows_takes_as_many_passes_whatever_the_labels(monkeypatch):
    passes, search = [], np.searchsorted
    monkeypatch.setattr(np, "searchsorted", lambda *given: passes.append(1) or search(*given))
    counts = set()
    for values in [None] * 3, [0] * 3, [0, 1, 2]:
        passes.clear()
        Windows.cut(prepared([30], ((10, 10, 10), values)), 8, 1).classes("kind", ("a", "b"))
        counts.add(len(passes))
    assert len(counts) == 1
