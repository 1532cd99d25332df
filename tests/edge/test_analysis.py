"""`read`, `predict`, `embed` and `summarize`, from Python and as commands."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import fedwear
from edge.specimens import (
    ACTIVITY,
    FATIGUE,
    MOTION,
    POSTURE,
    Probe,
    on_a_table,
    samples,
    save_run,
    write,
)
from fedwear import InputError
from fedwear.analysis.sources import Source, reading_options
from fedwear.analysis.summary import summary_tables
from fedwear.analysis.tables import to_frame, write_csv
from fedwear.cli import app
from fedwear_common.learning.model_file import load_model

TIMES, ROWS = samples(MOTION, 60)
CHANNELS = [f"{sensor}_{axis}" for sensor in MOTION for axis in "xyz"]
ANSWERS = ["activity", "confidence", "fatigue", POSTURE.name, f"{POSTURE.name}_confidence"]
NOON = pd.Timestamp("2026-06-01 12:00", tz="UTC")


def frame(start=NOON, rows=ROWS, rate=50):
    times = pd.date_range(start, periods=len(rows), freq=pd.Timedelta(seconds=1 / rate))
    return pd.DataFrame(rows, times, CHANNELS[: rows.shape[1]])


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    (folder / "bo").mkdir()
    write(folder / "ann.csv", MOTION, TIMES, ROWS)
    write(folder / "bo/monday.csv", MOTION, NOON.timestamp() + TIMES - 1000, ROWS)
    write(folder / "bo/short.csv", MOTION, TIMES[:100], ROWS[:100])
    return folder


def test_a_folder_names_its_people_and_keeps_their_clocks(bundle, people, tmp_path, capsys):
    words = "predict", bundle, people, "--timezone", "Asia/Kolkata"
    table = pd.read_csv(io.StringIO(command(*words)))
    assert list(table) == ["start", "end", *ANSWERS, "status", "time", "subject", "recording"]
    ann, bo = (own.reset_index() for _, own in table.groupby("subject"))
    assert ann.time.isna().all() and set(bo.recording) == {"monday"}
    assert bo.time[1] == "2026-06-01T17:30:02.000+05:30"
    assert ann.activity.equals(bo.activity)
    fedwear.predict(bundle, shutil.make_archive(tmp_path / "all", "zip", people))
    assert "(bo, short): it is left out, as the model needs 4 s" in capsys.readouterr().err


@pytest.mark.parametrize(
    "reshape",
    [
        lambda table: table,
        lambda table: table.rename_axis("timestamp").reset_index(),
        lambda table: table.set_axis(table.index - table.index[0]),
        lambda table: table.reset_index(drop=True).assign(time=TIMES),
        lambda table: (table * [9.80665, 9.80665, 9.80665, 1, 1, 1]).rename(columns=str.upper),
    ],
)
def test_a_data_frame_gives_the_answers_of_its_file(bundle, people, reshape):
    expected = fedwear.predict(bundle, people / "ann.csv")
    found = fedwear.predict(bundle, reshape(frame()))
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-3)
    assert "time" not in found or found.time[1] == NOON + pd.Timedelta(seconds=2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (frame()[:0], "the data frame: it is empty"),
        (frame()[CHANNELS[:3]], "the data frame: it has no samples of gyro"),
        (frame()[:50], "the data frame: the model needs 4 s"),
        (frame().assign(note=[1, "a"] * 1500), "no plain table"),
        (ROWS, "ndarray. Give a path"),
    ],
)
def test_an_unusable_frame_is_explained(bundle, data, message):
    with pytest.raises(InputError, match=message):
        fedwear.predict(bundle, data)


def test_what_read_gives_predicts_as_the_folder_does(bundle, tmp_path):
    labelled = frame().assign(activity=["sit"] * 1000 + [None] * 2000).rename_axis("time")
    (tmp_path / "bo").mkdir()
    for day, name in enumerate(["ann", "bo/one", "bo/two"]):
        labelled.shift(day, "D").to_csv(tmp_path / f"{name}.csv")
    table = fedwear.read(tmp_path)
    assert list(table) == ["time", *CHANNELS, "activity", "subject", "recording"]
    assert table.activity.count() == 3000 and table.attrs["units"]["gyro_x"] == "rad/s"
    np.testing.assert_allclose(table[CHANNELS][:3000], ROWS, atol=1e-5)
    pd.testing.assert_frame_equal(
        fedwear.predict(bundle, table), fedwear.predict(bundle, tmp_path), atol=1e-3
    )
    assert len(fedwear.read(tmp_path / "ann.csv", sensors="acc", rate=25)) == 1500


def test_every_class_has_a_probability_with_and_without_smoothing(bundle):
    plain, smooth = (fedwear.predict(bundle, frame(), probabilities=True, smooth=s) for s in (0, 1))
    for table in plain, smooth:
        shares = table[[f"p_{name}" for name in ACTIVITY.classes]]
        np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(shares.max(axis=1), table.confidence)
        assert list(shares.idxmax(axis=1)) == list("p_" + table.activity)
        assert table[f"{POSTURE.name}_p_low"].notna().equals(table[POSTURE.name].notna())
    assert not plain.confidence.equals(smooth.confidence) and plain.fatigue.equals(smooth.fatigue)


@pytest.mark.parametrize(
    ("targets", "columns"),
    [
        ((FATIGUE,), ["activity", "confidence", "fatigue"]),
        ((FATIGUE.replace(name="mood"),), ["mood"]),
        ((FATIGUE.replace(name="mood"), POSTURE), ["mood", POSTURE.name, "confidence"]),
    ],
)
def test_columns_follow_the_targets(tmp_path, targets, columns):
    table = fedwear.predict(save_run(tmp_path, targets=targets, encoder="none"), frame())
    assert list(table) == ["start", "end", *columns, "status", "time"]


def test_features_are_named_defined_and_those_of_the_head(run, bundle, people, tmp_path):
    table = fedwear.embed(bundle, frame())
    definitions = table.attrs["definitions"]
    assert list(table) == ["start", "end", "status", "time", *definitions]
    assert all(text and "\n" not in text for text in definitions.values())

    with torch.no_grad():
        answers = load_model(run)[0].answer(
            "activity", torch.tensor(table[list(definitions)].values)
        )
    np.testing.assert_allclose(answers.amax(1), fedwear.predict(run, frame()).confidence, atol=1e-5)

    for name, load in ("f.csv", pd.read_csv), ("f.parquet", pd.read_parquet):
        command(
            "embed",
            run,
            people / "bo",
            "--out",
            tmp_path / name,
            "--definitions",
            tmp_path / "d.csv",
        )
        np.testing.assert_allclose(
            load(tmp_path / name)[list(definitions)], table[list(definitions)], atol=1e-3
        )
    assert dict(pd.read_csv(tmp_path / "d.csv").values) == definitions


def test_an_encoder_without_a_head_embeds(tmp_path):
    table = fedwear.embed(save_run(tmp_path, targets=()), frame())
    assert len(table) == 29 and len(table.attrs["definitions"]) == 192


def test_an_output_never_replaces_a_recording_or_survives_a_failure(bundle, people, tmp_path):
    with pytest.raises(InputError, match="among the recordings"):
        command("predict", bundle, people, "--out", people / "ann.csv")
    (out := tmp_path / "answers.csv").write_text("earlier")
    with pytest.raises(InputError, match="needs 4 s"):
        command("predict", bundle, people / "bo/short.csv", "--out", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(InputError, match=r"--timezone: 'Mars' is no time zone"):
        command("summarize", bundle, people, "--timezone", "Mars")


def test_names_stay_text_in_a_spreadsheet():
    table = {"=a": np.array(["=1,2"], object), "b": np.array([0.98765]), "c": np.array([np.nan])}
    write_csv([table], out := io.StringIO())
    assert out.getvalue() == "'=a,b,c\n\"'=1,2\",0.988,\n"


def summary(data, by, zone):
    source, model = Source(data, reading_options(zone, None, None)), Probe(("acc",), long=None)
    table = to_frame(summary_tables(model, source, by, None, None))
    assert list(table) == ["subject", "period", "activity", "minutes"]
    return table.pivot_table("minutes", "period", "activity", "sum", sort=False)


def moving(minutes):
    return on_a_table(60 * minutes, 25, noise=0.1)


@pytest.mark.parametrize(
    ("start", "zone", "hours", "day"),
    [
        ("2026-10-25 00:50", "Europe/London", ["01:00:00+01:00", "01:00:00+00:00"], 1500),
        ("2026-03-29 00:50", "Europe/London", ["00:00:00+00:00", "02:00:00+01:00"], 1380),
        ("2026-09-06 03:50", "America/Santiago", ["23:00:00-04:00", "01:00:00-03:00"], 1380),
        ("2026-06-01 18:20", "Asia/Kolkata", ["23:00:00+05:30", "00:00:00+05:30"], 1440),
    ],
)
def test_minutes_add_up_to_each_period_when_the_clocks_change(start, zone, hours, day):
    data = frame(pd.Timestamp(start, tz="UTC"), moving(15), 25)
    hourly, daily = summary(data, "hour", zone), summary(data, "day", zone)
    assert [period[11:] for period in hourly.index] == hours
    assert list(hourly.a) == [10, 5] and list(hourly.sum(axis=1)) == [60, 60]
    assert daily.a.sum() == 15 and daily.sum(axis=1).iloc[-1] == day


def test_every_minute_has_one_state_even_where_recordings_overlap():
    rows = np.r_[moving(2), on_a_table(240, 25, 0), moving(1) * 9, moving(3)]
    first = frame(NOON, rows, 25).assign(recording="first")
    first = first.drop(first.index[8 * 1500 : 9 * 1500])
    again = frame(NOON + pd.Timedelta(minutes=9), moving(2), 25).assign(recording="again")
    (minutes,) = summary(pd.concat([first, again]), "hour", "UTC").to_dict("records")
    expected = {"a": 5, "not_worn": 4, "unfamiliar": 0, "faulty": 1, "missing": 50}
    assert minutes == pytest.approx(expected, abs=0.1) and sum(minutes.values()) == pytest.approx(
        60
    )


def test_a_summary_refuses_what_it_cannot_count(bundle, people, tmp_path):
    with pytest.raises(InputError, match="fatigue: it is a number"):
        fedwear.summarize(bundle, frame(), target="fatigue")
    with pytest.raises(InputError, match="no such target"):
        fedwear.summarize(bundle, frame(), target="mood")
    mixed = pd.concat([frame(), frame(NOON + pd.Timedelta(days=4000))])
    with pytest.raises(InputError, match=r"span 4,000 days|years"):
        fedwear.summarize(bundle, mixed)
    table = fedwear.summarize(bundle, people, target=POSTURE.name, page=tmp_path / "days.html")
    assert list(table.groupby(["subject", "period"]).minutes.sum().round(6).items()) == [
        (("ann", "day 1"), 1440),
        (("bo", "2026-06-01"), 1440),
    ]
    assert "low" in set(table[POSTURE.name])
