"""Devices' own files give the motion that was written into them, at the time that they state."""

import gzip
import io
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import device_files
from fedwear_client.recordings import actigraphy
from fedwear_common.errors import InputError

START = 1_718_701_200


def cwa(acc, start, rate, gyro=None):
    return device_files.CWA_HEADER + device_files.cwa_blocks(acc, start, rate, gyro)


# The writer, a rate, the seconds from the stated start to UTC, and whether the zone stays unknown.
FILES = {
    "a.cwa": (cwa, 98.8, 0, True),
    "fast.CWA": (cwa, 101.5, 0, True),
    "a.bin": (device_files.geneactiv, 75, -3600, False),
    "a.gt3x": (device_files.gt3x, 80, -3600, False),
    "a.avro": (device_files.embrace_plus, 64, 0, False),
    "old.avro": (lambda *given: device_files.embrace_plus(*given, minor=4), 64, 0, False),
    "a.edf": (device_files.edf, 100, 0, True),
}


@pytest.fixture(scope="module")
def acc(walk):
    return lambda rate, seconds=24: walk(seconds, rate).to_numpy()[:, 1:4]


@pytest.mark.parametrize("piece", [1 << 20, 2048])
@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_motion_and_its_time(name, piece, acc, read, monkeypatch):
    monkeypatch.setattr(actigraphy, "PIECE_BYTES", piece)
    write, rate, to_utc, wall_clock = FILES[name]
    prepared = read(write(acc(rate), START, rate), name=name)
    assert len(prepared.stretches.first) == 1
    np.testing.assert_allclose(prepared.signal[5:1100], acc(50)[5:1100], atol=0.008)
    timeline = prepared.timeline
    assert (timeline.unix[0], timeline.wall_clock[0]) == (START + to_utc, wall_clock)
    assert wall_clock or timeline.utc_offset[0] == 3600


@pytest.mark.parametrize("name", ["a.cwa", "a.gt3x", "a.edf"])
def test_a_zip_or_gzip_changes_nothing(name, acc, read):
    write, rate, *_ = FILES[name]
    content = write(acc(rate), START, rate)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    expected = read(content, name=name).signal
    np.testing.assert_array_equal(read(packed.getvalue(), name="a.zip").signal, expected)
    if name != "a.gt3x":
        np.testing.assert_array_equal(
            read(gzip.compress(content), name=f"{name}.gz").signal, expected
        )


@pytest.mark.parametrize("segment", [None, 100])
def test_an_ax6_has_rotation_and_temperature(segment, walk, read):
    frame, expected = walk(12).to_numpy(), walk(12, 50).to_numpy()[:, 1:]
    content = cwa(frame[:, 1:4], START, 100, np.degrees(frame[:, 4:]))
    signal = read(content, ("acc", "gyro", "temp"), name="a.cwa", segment=segment).signal
    np.testing.assert_allclose(signal[105:195, :6], expected[105:195], atol=0.02)
    np.testing.assert_allclose(signal[:, 6], 25, atol=1e-3)


def test_a_damaged_cwa_block_is_a_gap_that_moves_nothing_after_it(acc, read):
    content = bytearray(cwa(acc(100), START, 100))
    content[1024 + 5 * 512 + 100] ^= 1
    prepared = read(bytes(content), name="a.cwa")
    assert prepared.stretches.value.tolist() == pytest.approx([0, 7.2], abs=0.021)
    np.testing.assert_allclose(prepared.signal[-800:-5], acc(50)[-800:-5], atol=0.008)


def test_idle_sleep_in_a_gt3x_is_a_gap(acc, read):
    prepared = read(device_files.gt3x(acc(50), START, 50, asleep=range(8, 20)), name="a.gt3x")
    assert (prepared.stretches.value.tolist(), len(prepared.signal)) == ([0, 20], 600)


def test_an_embrace_plus_has_its_other_sensors(acc, read):
    content = device_files.embrace_plus(acc(64), START, 64)
    np.testing.assert_allclose(read(content, ("eda",), name="a.avro").signal, 2.5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause", "make"),
    [
        ("a.gt3x", "ACTIVITY2", lambda acc: device_files.gt3x(acc, START, 100, kind=0x1A)),
        ("a.gt3x", "no samples", lambda acc: device_files.gt3x(acc, START, 100, range(24))),
        ("a.cwa", "no samples", lambda acc: device_files.CWA_HEADER),
        (
            "a.cwa",
            "jumps back",
            lambda a: cwa(a, START, 100) + device_files.cwa_blocks(a, START, 100),
        ),
        ("a.cwa", "cannot be read", lambda acc: b"time,x,y,z\n" * 200),
        ("a.edf", "is a known sensor", lambda acc: device_files.edf(acc, START, 100, ["C3"] * 3)),
        ("a.bin", "not GENEActiv's", lambda acc: bytes(100)),
        ("a.fit", "Garmin FIT", lambda acc: b".FIT"),
        ("a.agd", "epoch counts", lambda acc: b"SQLite"),
    ],
)
def test_what_cannot_be_read_is_named(name, cause, make, acc, read):
    with pytest.raises(InputError, match=rf"{name}: .*{cause}"):
        read(make(acc(100)), name=name)


@settings(max_examples=60)
@given(st.sampled_from(list(FILES)), st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_any_damage_gives_a_finite_signal_or_a_message(acc, read, name, place, junk, cut):
    write, rate, *_ = FILES[name]
    content = bytearray(write(acc(rate, 8), START, rate))
    at = int(place**3 * len(content))
    content[at : None if cut else at + len(junk)] = junk
    with suppress(InputError):
        assert np.isfinite(read(bytes(content), name=name).signal).all()
