import json
from types import SimpleNamespace

from rich.console import Console

from fedwear_simulation.datasets.check import check, render
from fedwear_simulation.datasets.folder import Folder


def study(root, **files):
    times = [*range(0, 4000, 10), 3990, *range(9000, 11_000, 10)]
    rows = "".join(f"{t},0,0,9.81,{'walk' if t < 5000 else '[red]sit'}\n" for t in times)
    files = {"s1": "time,ax,ay,az,label\n" + rows + "11000,,,,\n"} | files
    for name, text in files.items():
        (root / f"{name}.csv").write_text(text)
    return Folder(root)


def shown(report):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(render(report))
    return capture.get()


def test_it_tells_what_was_read_inferred_and_dropped(tmp_path):
    folder = study(tmp_path, fatigue_labels="subject,fatigue\ns1,4\ns9,5", participants="age\n31")
    report = json.loads(json.dumps(check(folder).model_dump()))
    assert report["subjects"] == {
        "s1": {
            "recordings": 1,
            "seconds": 6.0,
            "sensors": ["acc"],
            "rates": {"acc": 100},
            "units": {"acc": ["m/s²"]},
            "formats": ["plain"],
            "gaps": 1,
            "activity": {"[red]sit": 2.0, "walk": 4.0},
            "fatigue": {"seconds": 6.0, "lowest": 4, "highest": 4},
            "labels": {
                "activity": {"[red]sit": 2.0, "walk": 4.0},
                "fatigue": {"seconds": 6.0, "lowest": 4, "highest": 4},
            },
            "notes": [],
            "inferred": ["acc sign left as recorded", "acc unit: m/s²", "time: milliseconds"],
            "dropped": {"repeated timestamps, averaged": 1, "rows without a value of acc": 1},
        }
    }
    assert report["ignored_files"] == ["participants.csv"]
    assert report["labelled_without_recordings"] == ["s9"]
    assert report["problems"] == []


def test_one_pass_shows_every_problem(tmp_path):
    report = check(study(tmp_path, s2="time,axis1\n0,5\n60,7", s3="ax,ay,az\n0,0,1"))
    assert report.subjects["s1"].seconds == 6
    assert "s2.csv: it holds epoch counts" in report.problems[0]
    assert "s3.csv: it has no time column" in shown(report)


def test_slow_recordings_and_lookalike_labels_are_reported(tmp_path):
    rows = "".join(f"{i / 5},0,0,1,Walk\n" for i in range(50))
    report = check(study(tmp_path, s2="time,x,y,z,activity\n" + rows))
    assert (report.subjects["s2"].rates, report.subjects["s2"].seconds) == ({"acc": 5}, 10)
    assert report.lookalike_activities == [["Walk", "walk"]]


def test_names_are_shown_as_text(tmp_path):
    text = shown(check(study(tmp_path, **{"[bold]\x1b[31mAda": "time,eda\n0.0,1\n0.25,1"})))
    assert "[red]sit" in text
    assert "[bold]Ada" in text
    assert "\x1b" not in text


def test_any_data_set_can_be_checked_from_its_signals(tmp_path):
    folder = study(tmp_path)
    built_in = SimpleNamespace(
        name="made up", synthetic=True, subjects=("s1",), layout=folder.layout, load=folder.load
    )
    report = check(built_in)
    found = report.subjects["s1"]
    assert (found.recordings, found.gaps, found.seconds, found.units) == (1, 1, 6, {"acc": ["g"]})
    assert "made up (synthetic)" in shown(report)
