"""Oversized and malformed recordings, at the real limits and through the real command."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

HEADER = b"timestamp,acc_x,acc_y,acc_z\n"
GOOD = HEADER + b"".join(b"%.2f,0,0,-1\n" % (i / 50) for i in range(10_000))
MIB = 1 << 20


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def listing(entries):
    """A zip whose directory lists one empty file this many times."""
    body, mark, rest = zipped({"a.csv": ""}).partition(b"PK\1\2")
    directory = (mark + rest[:-22]) * entries
    return (
        body
        + directory
        + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, len(directory), len(body), 0)
    )


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)}) if depth else zipped({"a.csv": GOOD})


def understated():
    """Its directory gives 100 bytes as the size of 50 MiB."""
    size = struct.pack("<L", 50 * MIB)
    return zipped({"a.csv": bytes(50 * MIB)}).replace(size, struct.pack("<L", 100))


def many(suffix, member):
    """Each member is within the limits alone."""
    return zipped(dict.fromkeys((f"s1/{i}.{suffix}" for i in range(200)), member))


def parquet(rows, batches=1, **columns):
    usual = {"timestamp": np.arange(rows) / 50, "acc_x": np.zeros(rows)}
    table = pa.table(usual | {"acc_y": np.zeros(rows), "acc_z": -np.ones(rows)} | columns)
    buffer = io.BytesIO()
    with pa.parquet.ParquetWriter(buffer, table.schema, store_schema=False) as writer:
        for _ in range(batches):
            writer.write_table(table)
    return buffer.getvalue()


def one_text(rows, length):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * length])


CASES = {
    "zip bomb": ("zip", "200 times", lambda: zipped({"a.csv": bytes(30 * MIB)})),
    "gzip bomb": (
        "csv.gz",
        "200 times",
        lambda: gzip.compress(GOOD) + gzip.compress(b"\n" * MIB) * 9999,
    ),
    "zips in a zip": ("zip", "200 times", lambda: many("zip", zipped({"a.csv": bytes(9 * MIB)}))),
    "gzips in a zip": (
        "zip",
        "200 times",
        lambda: many("csv.gz", gzip.compress(GOOD + b"\n" * 9 * MIB)),
    ),
    "understated size": ("zip", "cannot be unpacked", understated),
    "bzip2": ("zip", "another method", lambda: zipped({"a.csv": GOOD}, zipfile.ZIP_BZIP2)),
    "200 zips deep": ("zip", "nested", lambda: nested(200)),
    "many entries": ("zip", "200,000 files", lambda: listing(200_001)),
    "a huge directory": ("zip", "list of files", lambda: listing(1_000_000)),
    "deep folders": ("zip", "folders deep", lambda: zipped({"a/" * 30_000 + "a.csv": GOOD})),
    "a long name": ("zip", "characters long", lambda: zipped({"1" * 60_000 + "a.csv": GOOD})),
    "codes in a name": ("zip", "no known columns", lambda: zipped({"a\n\x1b[2J.csv": "words"})),
    "a broken name": (
        "zip",
        "unpacked",
        lambda: zipped({"é.csv": GOOD}).replace(b"\xc3\xa9.", b"\xff\xff."),
    ),
    "long digits": ("csv", "no known columns", lambda: b"1" * 65_000 + b"x\n"),
    "long brackets": ("csv", "no known columns", lambda: b"(" * 65_000 + b"\n"),
    "a long title": ("csv", "no time column", lambda: b"1" * 65_000 + b"x\nx,y,z\n0,0,1\n"),
    "a long cell": ("csv", "field limit", lambda: GOOD + b"x" * MIB + b"\n" + GOOD),
    "wide and ragged": (
        "csv",
        "the same time",
        lambda: GOOD.replace(b"\n", b"," * 60_000 + b"\n", 1) + b"7,0,0,1\n" * 99_999,
    ),
    "a stopped clock": ("csv", "the same time", lambda: HEADER + b"1.71E+12,0,0,1\n" * 4_000_000),
    "Parquet runs": (
        "parquet",
        "200 times",
        lambda: parquet(500_000, 4, timestamp=np.ones(500_000)),
    ),
    "Parquet text": (
        "parquet",
        "text of over",
        lambda: parquet(70_000, label=one_text(70_000, 60_000)),
    ),
    "Parquet lists": ("parquet", "nested", lambda: parquet(99, acc_x=[[0.0, 1.0]] * 99)),
    "Parquet pages": (
        "parquet",
        "not valid Parquet",
        lambda: b"PAR1" + bytes(99) + parquet(999)[103:],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hostile_file_is_refused(case, refusal, tmp_path):
    suffix, cause, content = CASES[case]
    (tmp_path / f"data.{suffix}").write_bytes(content())
    message = refusal(f"data check data.{suffix}")
    assert f"data.{suffix}" in message and cause in message


@pytest.mark.parametrize("start", [b"", GOOD], ids=["first", "last"])
def test_a_line_of_ten_gigabytes_is_refused(start, refusal, tmp_path):
    with (tmp_path / "s1.csv").open("wb") as file:
        file.write(start)
        file.truncate(10 << 30)
    assert "s1.csv: a line is longer" in refusal("data check .")


def test_deep_folders_are_refused(refusal, tmp_path):
    tmp_path.joinpath(*"a" * 40).mkdir(parents=True)
    assert "32 folders deep" in refusal("simulate --data . --out run")


def test_a_label_table_of_millions_of_rows_is_refused(refusal, tmp_path):
    (tmp_path / "s1.csv").write_bytes(GOOD)
    (tmp_path / "activity_labels.csv").write_text("subject,activity\n" + "s1,walk\n" * 2_000_000)
    assert "200,000 rows for one subject" in refusal("data check .")


def test_a_label_table_with_a_row_for_each_sample_is_read(capped, tmp_path):
    (tmp_path / "s1.csv").write_bytes(GOOD)
    rows = (f"s1,{i / 500},{(i + 1) / 500},walk\n" for i in range(100_000))
    (tmp_path / "activity_labels.csv").write_text("subject,start,end,activity\n" + "".join(rows))
    assert "walk 200 s" in capped(tmp_path, "data check .")["out"]
