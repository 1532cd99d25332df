"""Simulated devices that come and go, and the days that a study then takes."""

import json

import pytest

from fedwear_common.errors import StudyError
from fedwear_simulation.presence import DAY, PATTERNS, Presence
from stored.make import simulate

STUDY = {
    "data.source": "synthetic:9",
    "data.sensors": "acc",
    "data.tasks": "activity",
    "data.test_subjects": "none",
    "privacy.epsilon": 8,
    "privacy.linear.rounds": 4,
}


def run(out, availability, aggregation):
    more = {"federation.availability": availability, "federation.aggregation": aggregation}
    return simulate(out, STUDY | more)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_device_is_online_as_often_as_its_pattern_says(name):
    pattern, presence, time = PATTERNS[name], Presence(PATTERNS[name], 0), 0
    for _ in range(400):
        start, end = presence.session("a", time)
        assert end > time and end - start == pytest.approx(pattern.length)
        time = end
    assert 400 * pattern.period / time == pytest.approx(1 - pattern.missed, abs=0.06)


def test_daily_visits_give_a_helper_about_a_round_a_day_and_peers_none(tmp_path):
    results = run(tmp_path / "helper", "daily", "helper")
    sizes = [row.subjects for row in results.histories[0]]
    assert set(sizes) == {7} and 0.7 * len(sizes) < results.metrics.days < 2 * len(sizes)
    assert json.loads((results.folder / "metrics.json").read_text())["days"] == results.metrics.days
    assert simulate(results.folder, {}, resume=True).metrics.days == results.metrics.days
    with pytest.raises(StudyError, match=r"not online together.*aggregation=helper"):
        run(tmp_path / "peers", "daily", "peers")


def test_peers_that_are_online_at_night_finish_in_one(tmp_path):
    results = run(tmp_path, "nightly", "peers")
    assert 20 * 3600 / DAY < results.metrics.days < 3.5
    assert max(row.subjects for row in results.histories[0]) < 9
