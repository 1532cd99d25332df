import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fedwear.comparing import compare as as_frame
from fedwear_common.errors import InputError
from fedwear_server.reports.comparison import comparison_page, render
from fedwear_server.results.comparison import compare

PEOPLE = ("ana", "ben", "cleo", "dora", "eli")
RIGHT = np.array([55, 65, 75, 85, 95])  # People differ far more than the runs do.


@pytest.fixture
def run(written, outcome):
    def make(name, right=RIGHT, people=PEOPLE, error=1, **more):
        counts = [[[n, 100 - n], [100 - n, n]] for n in right]
        return written(outcome(people, counts=counts, error=error), name=name, **more).folder

    return make


def test_pairing_finds_a_small_gain_that_each_runs_own_interval_hides(run, printed):
    gain = np.array([2, 3, 1, 2, 3])
    runs = [run("old"), run("new", RIGHT + gain, error=1.5, settings={"seed": 3})]
    compared = compare(runs)
    old, new, _, mood = compared.scores
    assert old.interval[1] > new.score
    assert (old.paired, new.paired.reference, new.paired.better) == (None, "old", 5)
    exact = stats.ttest_rel((RIGHT + gain) / 100, RIGHT / 100).confidence_interval()
    assert new.paired.interval == pytest.approx(tuple(exact))
    assert (mood.paired.difference, mood.paired.worse) == (0.5, 5)
    assert [own.settings for own in compared.runs] == [{"seed": "0"}, {"seed": "3"}]
    shown = printed(render(compared))
    assert "new is better than old: the paired difference is +0.022" in shown
    assert "new is worse than old: the paired difference is +0.50" in shown

    frame = as_frame(*runs)
    assert frame.equals(as_frame(map(str, runs)))
    row = frame.set_index(["target", "run"]).loc["posture", "new"]
    assert (row.difference_low, row.difference_high) == new.paired.interval


def test_only_the_same_people_of_the_same_data_are_paired(run, printed):
    runs = [
        run("all"),
        run("some", [70, 60, 80, 50], (*PEOPLE[:3], "finn")),
        run("others", people=tuple("vwxyz")),
        run("namesakes", data="another study", fingerprint="g"),
    ]
    compared = compare(runs)
    shared = [own.paired and own.paired.subjects for own in compared.scores[:4]]
    assert shared == [None, 3, None, None]
    shown = printed(render(compared))
    assert "some is not shown to differ from all" in shown
    assert "namesakes is not paired on posture" in shown


def test_unlike_classes_and_changed_data_are_pointed_out(run, written, outcome):
    other = written(outcome(PEOPLE, ("sit", "run")), name="other", fingerprint="g").folder
    notes = " ".join(compare([run("one"), other]).notes)
    assert "know different classes of posture" in notes
    assert "used different data of one name" in notes


def test_runs_of_one_name_are_told_apart_and_no_page_names_a_person_or_a_folder(run, tmp_path):
    named = [{"data.test_subjects": people} for people in (PEOPLE, PEOPLE[:2])]
    compared = compare([run("a/run", settings=named[0]), run("<b>/run", settings=named[1])])
    assert [own.name for own in compared.runs] == ["a/run", "<b>/run"]
    page = comparison_page(compared)
    assert "&lt;b&gt;/run" in page
    for shown in (page, compared.model_dump_json()):
        assert not any(secret in shown for secret in ("cleo", str(tmp_path)))


def test_what_is_not_a_finished_run_is_refused(run, tmp_path):
    good, unfinished, damaged = run("good"), run("unfinished"), run("damaged")
    (unfinished / "metrics.json").unlink()
    (damaged / "metrics.json").write_text('{"tasks": [')
    for others, cause in [
        ([], "from 2 to"),
        ([good], "named twice"),
        ([tmp_path], "not a run's folder"),
        ([tmp_path / "nowhere"], "does not exist"),
        ([unfinished], "--resume"),
        ([damaged], "damaged"),
    ]:
        with pytest.raises(InputError, match=cause):
            compare([good, *others])


def test_stored_runs_are_compared_and_priced_without_torch(tmp_path):
    stored = sorted(
        file.parent for file in (Path(__file__).parents[1] / "stored").rglob("metrics.json")
    )
    private = next(
        run for run in stored if json.loads((run / "privacy.json").read_text())["epsilon"]
    )
    commands = [
        ["budget", "show", str(private), "--page", str(tmp_path / "privacy.html")],
        ["compare", *map(str, stored), "--page", str(tmp_path / "compared.html")],
    ]
    script = (
        "import sys; from fedwear.cli import app\n"
        f"for words in {commands!r}: app(words, standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "weighted F1" in done.stdout
    assert "does not hold against a server that cheats" in (tmp_path / "privacy.html").read_text()
