"""A file as people really save it gives the same signal, or a message that names the cause."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedwear_client.recordings import files, table
from fedwear_common.errors import InputError

BOTH = ("acc", "gyro")
ACC, GYRO = ["acc_x", "acc_y", "acc_z"], ["gyro_x", "gyro_y", "gyro_z"]
UNIX = 1_710_547_197  # Three seconds before a midnight.


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def scaled(frame, columns, factor, suffix=""):
    changed = frame.assign(**{column: frame[column] * factor for column in columns})
    return changed.rename(columns={column: column + suffix for column in columns})


def ticking(frame, per_second, start=UNIX):
    ticks = (frame.timestamp * 1000).round().astype(int) + start * 1000
    return frame.assign(timestamp=ticks * (per_second // 1000))


def dated(frame, spelling=None):
    times = pd.to_datetime(ticking(frame, 1000).timestamp, unit="ms")
    return frame.assign(timestamp=times.dt.strftime(spelling) if spelling else times)


def with_line(frame, index, line):
    lines = csv(frame).splitlines()
    lines.insert(index, line)
    return "\n".join(lines)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SAME = {
    "semicolons and decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "tabs": lambda f: csv(f, sep="\t"),
    "quotes": lambda f: csv(f, quoting=1),
    "spaces": lambda f: csv(f).replace(",", ", "),
    "byte-order mark": lambda f: "\ufeff" + csv(f),
    "CRLF": lambda f: csv(f, lineterminator="\r\n"),
    "CR": lambda f: csv(f, lineterminator="\r"),
    "upper case": lambda f: f.rename(columns=str.upper),
    "words": lambda f: f.rename(columns=lambda c: c.replace("acc_", "Accelerometer ")),
    "axis first": lambda f: f.rename(columns=lambda c: "_".join(c.split("_")[::-1])),
    "title": lambda f: "Walk study, 2024\nTime,09:00\n\n" + csv(f),
    "empty rows": lambda f: with_line(f, 9, "\n,,,,,,\n  "),
    "repeated header": lambda f: with_line(f, 300, ",".join(f.columns)),
    "last line cut off": lambda f: csv(ticking(f, 1000)) + "17105",
    "row of units": lambda f: with_line(scaled(f, ACC, 1000), 1, "s,mg,mg,mg,,,"),
    "other order": lambda f: f[f.columns[::-1]].assign(battery=93),
    "typographic minus": lambda f: csv(f).replace(",-", ",\N{MINUS SIGN}"),
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "halves swapped": lambda f: pd.concat([f[400:], f[:400]]),
    "every row twice": lambda f: pd.concat([f, f]),
    "m/s2": lambda f: scaled(f, ACC, 9.80665),
    "m/s2 stated": lambda f: scaled(f, ACC, 9.80665, " [m/s²]"),
    "mg": lambda f: scaled(f, ACC, 1000),
    "deg/s": lambda f: scaled(f, GYRO, 180 / np.pi),
    "deg/s stated": lambda f: scaled(f, GYRO, 180 / np.pi, "_dps"),
    "Unix seconds": lambda f: f.assign(timestamp=f.timestamp + UNIX),
    "Unix milliseconds": lambda f: ticking(f, 10**3),
    "Unix microseconds": lambda f: ticking(f, 10**6),
    "Unix nanoseconds": lambda f: ticking(f, 10**9),
    "milliseconds from zero": lambda f: ticking(f, 10**3, 0),
    "nanoseconds since boot": lambda f: ticking(f, 10**9, 1700),
    "ISO": dated,
    "ISO with a zone": lambda f: dated(f, "%Y-%m-%dT%H:%M:%S.%f+02:00"),
    "German date": lambda f: csv(dated(f, "%d.%m.%Y %H:%M:%S,%f"), sep=";", decimal=","),
    "named month": lambda f: dated(f, "%d %b %Y %H:%M:%S.%f"),
    "American date": lambda f: dated(f, "%-m/%d/%Y %-H:%M:%S.%f"),
    "time of day, past midnight": lambda f: dated(f, "%H:%M:%S:%f"),
}


@pytest.mark.parametrize("spelling", SAME)
def test_the_spelling_does_not_change_the_signal(spelling, walk, read):
    saved = read(SAME[spelling](walk()), BOTH)
    np.testing.assert_allclose(saved.signal, read(walk(), BOTH).signal, atol=1e-5)
    assert saved.stretches.stop.tolist() == [400]


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.CSV.GZ", lambda f: gzip.compress(csv(f).encode())),
        ("a.parquet", lambda f: f.to_parquet()),
        ("a.parquet", lambda f: dated(f).to_parquet()),
        ("a.zip", lambda f: zipped({"a/a.csv": csv(f), "__MACOSX/a/._a.csv": "\0"})),
        ("a.zip", lambda f: zipped({"b.zip": zipped({"a.csv": csv(f)})})),
    ],
)
def test_the_container_does_not_change_the_signal(name, pack, walk, read):
    np.testing.assert_array_equal(read(pack(walk()), name=name).signal, read(walk()).signal)


@pytest.mark.parametrize("spelling", ["shuffled", "halves swapped", "time of day, past midnight"])
def test_blocks_join_without_a_seam(spelling, walk, read, monkeypatch):
    expected = read(walk()).signal
    monkeypatch.setattr(table, "_BLOCK_BYTES", 2000)
    np.testing.assert_allclose(read(SAME[spelling](walk())).signal, expected, atol=1e-6)


REFUSED = {
    "no time column": lambda f: f.drop(columns="timestamp"),
    "has no time column": lambda f: csv(f[ACC], header=list("xyz"), lineterminator=",\n"),
    "counts in ones": lambda f: f.assign(timestamp=range(len(f))),
    "no unambiguous time": lambda f: dated(f, "01/02/%Y %H:%M:%S.%f"),
    "'about 3' in data row 5, column 'acc_y'": lambda f: with_line(f, 5, "0.035,0,about 3,1,0,0,0"),
    "data row 5 has 9 fields": lambda f: with_line(f, 5, "0.035,0,3,0,1,1,0,0,0"),
    "do not make up one": lambda f: f.drop(columns="acc_y"),
    "is a known sensor": lambda f: f[["timestamp"]].assign(steps=1),
    "no rows of data": lambda f: f[:0],
    "not UTF-8": lambda f: csv(f).encode("utf-16"),
    "line is longer": lambda f: csv(f) + "1" * 3_000_000,
    "no samples of acc": lambda f: f.drop(columns=ACC),
    "sampled at 5 Hz": lambda f: f[::20],
    "lost their fractions": lambda f: dated(f, "%Y-%m-%d %H:%M"),
    "no gravity": lambda f: f.assign(acc_z=f.acc_z + 1),
    "has no gravity": lambda f: scaled(f.assign(acc_z=f.acc_z + 1), ACC, 30),
    "no gravity in it": lambda f: f.rename(columns=lambda c: c.replace("acc", "linear_acc")),
    "averages 9.9": lambda f: scaled(f, ACC, 9.8, " (g)"),
    "clock jumps back": lambda f: pd.concat([f, f.assign(acc_y=0.5)]),
    "epoch counts": lambda f: "Epoch Period (hh:mm:ss) 00:00:15,,,\n---,,,\n" + "0,12,7,0\n" * 9,
    "holds epoch counts": lambda f: f[["timestamp"]].assign(Axis1=3, Axis2=0, Axis3=9),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(cause, walk, read):
    with pytest.raises(InputError, match=rf"recording\.csv: .*{cause}"):
        read(REFUSED[cause](walk()))


def test_numbered_rows_may_have_other_columns_beside_them(walk, read):
    frame = walk(rate=50)
    numbered = frame[ACC].set_axis(list("xyz"), axis=1).assign(battery=93)
    np.testing.assert_array_equal(
        read(numbered.to_csv(lineterminator=",\n")).signal, read(frame).signal
    )


def test_a_sensor_that_is_not_named_is_not_parsed(walk, read):
    broken = walk().assign(gyro_x="broken").drop(columns="gyro_y")
    np.testing.assert_array_equal(read(broken).signal, read(walk()).signal)


@pytest.mark.parametrize(
    ("name", "cause", "pack"),
    [
        ("a.zip", "cannot be unpacked", lambda text: zipped({"a.csv": text})[:-30]),
        ("a.csv.gz", "cannot be unpacked", lambda text: gzip.compress(text)[:-30]),
        ("a.parquet", "not valid Parquet", lambda text: text),
        ("a.zip", "over 200 times", lambda text: zipped({"a.csv": text + b"\n" * 10**7})),
        ("a.csv.gz", "over 200 times", lambda text: gzip.compress(text + b"\n" * 10**7)),
        ("a.zip", "over 3 files", lambda text: zipped({f"{i}.csv": text for i in range(4)})),
        ("a.zip", "nested", lambda t: zipped({"b.zip": zipped({"c.zip": zipped({"a.csv": t})})})),
        ("a.zip", "2 recordings", lambda text: zipped({"a.csv": text, "b.csv": text})),
    ],
)
def test_damaged_and_oversized_containers_are_refused(name, cause, pack, walk, read, monkeypatch):
    monkeypatch.setattr(files, "SMALL_BYTES", 1 << 20)
    monkeypatch.setattr(files, "MAX_FILES", 3)
    with pytest.raises(InputError, match=cause):
        read(pack(csv(walk(2)).encode()), name=name)


PIECES = [*b',;"\n\r-.0e\0\xff', b"nan", b"inf", b"1e300", b"9" * 30, b"12:00:00", b"acc_x"]
EDIT = st.tuples(
    st.integers(0, 150) | st.integers(0, 3000), st.integers(0, 40), st.sampled_from(PIECES)
)


@given(st.lists(EDIT, max_size=4), st.sampled_from([None, 10]), st.booleans())
@example([(0, 3000, b"")], None, False)
def test_any_damage_gives_a_finite_signal_or_a_message(walk, read, edits, segment, dates):
    text = bytearray(csv(dated(walk(1, 50)) if dates else walk(1, 50)).encode())
    for at, length, piece in edits:
        text[at : at + length] = bytes([piece]) if isinstance(piece, int) else piece
    try:
        prepared = read(bytes(text), segment=segment)
    except InputError as error:
        assert "recording.csv" in str(error)
    else:
        for first, stop in zip(prepared.stretches.first, prepared.stretches.stop, strict=True):
            rows = prepared.signal[first:stop]
            assert np.isfinite(rows).all() or (segment and np.isnan(rows).all())


@pytest.mark.parametrize("kind", [str, "category", object])
def test_parquet_may_hold_its_times_as_text(kind, walk, read):
    saved = dated(walk(), "%Y-%m-%d %H:%M:%S.%f").astype({"timestamp": kind})
    found = read(saved.assign(notes=[[1, 2]] * len(saved)).to_parquet(), name="a.parquet")
    np.testing.assert_array_equal(found.signal, read(walk()).signal)
