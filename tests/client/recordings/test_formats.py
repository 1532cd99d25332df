"""Every app's export of the same motion gives the same signal."""

import sys

import numpy as np
import pandas as pd
import pytest

from fedwear_client.recordings import formats
from fedwear_common import plugins
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.check import check

G = 9.80665
BOTH = ("acc", "gyro")
GRAVITY = np.array([0, 0.1, -1])


@pytest.fixture
def motion(walk):
    frame = walk(rate=50).to_numpy()
    return frame[:, 0], frame[:, 1:4], frame[:, 4:]


def table(header, *columns):
    return pd.DataFrame(np.column_stack(columns), columns=header.split(","))


def assert_motion(prepared, motion):
    np.testing.assert_allclose(prepared.signal, np.hstack(motion[1:]), atol=1e-6)


def test_a_core_motion_log_comes_through_unchanged(motion, read):
    _, acc, gyro = motion
    names = [f"{q}.{a}" for q in ("gravity", "rotationRate", "userAcceleration") for a in "xyz"]
    log = table(",".join(names), np.tile(GRAVITY, (400, 1)), gyro, acc - GRAVITY)
    assert_motion(read(log.to_csv(), BOTH), motion)
    assert_motion(read(log, BOTH), motion)


def test_numbered_rows_of_x_y_z_are_acceleration_at_50_hz(motion, read):
    signal = read(table("x,y,z", motion[1]).to_csv()).signal
    np.testing.assert_array_equal(signal, motion[1].astype(np.float32))


def test_a_title_may_state_the_rate(motion, read):
    text = "Made at 25 Hz\n" + table("ax,ay,az", motion[1]).to_csv(index=False)
    np.testing.assert_allclose(read(text).signal[::2], motion[1], atol=1e-6)


def test_sensorlog_for_ios(motion, read):
    names = [f"accelerometerAcceleration{a}(G)" for a in "XYZ"]
    names += [f"motionRotationRate{a}(rad/s)" for a in "XYZ"]
    assert_motion(
        read(table(",".join(["motionTimestamp_sinceReboot(s)", *names]), *motion), BOTH), motion
    )


def sensor_logger(motion, platform, standardised, sign):
    t, acc, gyro = motion

    def file(values):
        frame = table("seconds_elapsed,z,y,x", t, values[:, ::-1])
        return frame.assign(time=1679068247354694100 + np.arange(400) * 20_000_000)

    return {
        "Accelerometer.csv": file(sign * G * (acc - GRAVITY)),
        "Gravity.csv": file(sign * G * np.tile(GRAVITY, (400, 1))),
        "Gyroscope.csv": file(gyro),
        "Magnetometer.csv": file(40 + gyro),
        "TotalAcceleration.csv": "",
        "Metadata.csv": f"version,platform,standardisation\n3,{platform},{standardised}",
    }


@pytest.mark.parametrize(
    "phone", [("android", "false", -1), ("ios", "false", 1), ("ios", "true", -1)]
)
def test_sensor_logger_gets_its_gravity_back_and_one_sign(phone, motion, read):
    assert_motion(read(sensor_logger(motion, *phone), BOTH), motion)


def test_sensor_logger_without_its_gravity_file_is_refused(motion, read):
    export = sensor_logger(motion, "ios", "false", 1) | {"Gravity.csv": ""}
    with pytest.raises(InputError, match=r"Accelerometer\.csv: .*no gravity"):
        read(export)
    np.testing.assert_allclose(read(export, ("gyro",)).signal, motion[2], atol=1e-6)


@pytest.mark.parametrize("prefixes", [("Acceleration ", "Gyroscope "), ("", "")])
def test_phyphox(prefixes, motion, read):
    t, acc, gyro = motion

    def file(prefix, unit, values):
        header = ",".join(["Time (s)", *(f"{prefix}{axis} ({unit})" for axis in "XYZ")])
        return table(header, t, values).to_csv(index=False, float_format="%.9E")

    export = {
        "Accelerometer.csv": file(prefixes[0], "m/s^2", -G * acc),
        "Linear Acceleration.csv": file("", "m/s^2", acc - GRAVITY),
        "Gyroscope.csv": file(prefixes[1], "rad/s", gyro),
    }
    assert_motion(read(export, BOTH), motion)


@pytest.mark.parametrize(("total", "sign"), [("TgF", -1), ("gFTotal", 1)])
def test_physics_toolbox_uses_the_g_force_not_the_linear_columns(total, sign, motion, read):
    t, acc, gyro = motion
    header = f"time,ax,ay,az,gFx,gFy,gFz,wx,wy,wz,{total}"
    assert_motion(read(table(header, t, acc - GRAVITY, sign * acc, gyro, t), BOTH), motion)


@pytest.mark.parametrize("dates", [False, True])
def test_axivity(dates, motion, read):
    t, acc, gyro = motion
    frame = table("t,a,b,c,d,e,f", t + 1551178506, acc, np.degrees(gyro))
    if dates:
        frame["t"] = pd.to_datetime(frame.t, unit="s").dt.round("ms")
    assert_motion(read(frame.to_csv(index=False, header=False), BOTH), motion)


def test_unknown_headers_are_not_taken_for_axivity(motion, read):
    with pytest.raises(InputError, match="no known columns"):
        read(table("when,roll,pitch,yaw", motion[0] + 1551178506, motion[1]))


@pytest.mark.parametrize(
    "starts", [("1675144125.00", "1675144128.00"), ("2023-01-31 05:48:45", "2023-01-31 05:48:48")]
)
def test_empatica_sensors_of_different_rates_and_starts_share_one_clock(starts, read):
    ramp = np.arange(28) / 4
    export = {
        "ACC.csv": f"{', '.join([starts[0]] * 3)}\n32.0, 32.0, 32.0\n" + "0,32,-64\n" * 320,
        "EDA.csv": "\n".join(map(str, [starts[1], "4.000000", *ramp])),
        "BVP.csv": "never opened",
        "tags.csv": "",
    }
    prepared = read(export, ("acc", "eda"))
    assert prepared.stretches.value.tolist() == [0, 3]
    np.testing.assert_array_equal(prepared.signal[:, :3], np.tile([0, 0.5, -1], (500, 1)))
    assert np.isnan(prepared.signal[:150, 3]).all()
    np.testing.assert_allclose(prepared.signal[250:350, 3], 2 + np.arange(100) / 50, atol=1e-4)


def with_nanoseconds(frame):
    return frame.assign(time=1718701200 * 10**9 + np.arange(400) * 20_000_000)


def test_sensor_logger_s_watch_file_gets_its_gravity_back_in_brisk_motion(motion, read):
    t, acc, gyro = motion
    names = [f"{q}{axis}" for q in ("rotationRate", "gravity", "acceleration") for axis in "XYZ"]
    total = acc + np.array([0.9, 0, 0])
    columns = t, gyro, np.tile(GRAVITY, (400, 1)), total - GRAVITY
    frame = with_nanoseconds(table(",".join(["seconds_elapsed", *names]), *columns))
    assert_motion(read(frame, BOTH, name="WristMotion.csv"), (t, total, gyro))


def test_sensor_logger_s_single_file(motion, read):
    t, acc, gyro = motion
    names = [f"{q}_{axis}" for q in ("accelerometer", "gravity", "gyroscope") for axis in "xyz"]
    columns = t, G * (acc - GRAVITY), G * np.tile(GRAVITY, (400, 1)), gyro
    frame = with_nanoseconds(table(",".join(["seconds_elapsed", *names]), *columns))
    assert_motion(read(frame, BOTH), motion)


def test_a_zone_may_stand_in_the_header_or_in_sensor_logger_s_metadata(motion, read):
    frame = table("x,y,z", motion[1])
    for name, unix in (("time (UTC)", 1718701200), ("time (-0700)", 1718701200 + 7 * 3600)):
        timeline = read(frame.assign(**{name: local_times(motion[0])})).timeline
        assert (timeline.unix[0], timeline.wall_clock[0]) == (unix, False)
    metadata = {"Metadata.csv": "platform,recording timezone\nios,Asia/Kolkata"}
    assert read(sensor_logger(motion, "ios", "false", 1) | metadata).timeline.utc_offset == 19_800


def test_sensorlog_s_label_is_the_wearer_s_and_not_ios_s_guess(motion, study):
    names = ["motionTimestamp_sinceReboot(s)", *(f"accelerometerAcceleration{a}(G)" for a in "XYZ")]
    log = table(",".join(names), *motion[:2]).assign(**{"activity(txt)": "unknown", "label(N)": 2})
    assert check(study({"s.csv": log})).subjects["s"].labels == {"activity": {"2": 8}}


def local_times(t, spelling="%Y-%m-%d %H:%M:%S.%f"):
    return pd.to_datetime(1718701200_000 + np.rint(t * 1000), unit="ms").strftime(spelling).str[:-3]


@pytest.mark.parametrize("titled", [False, True])
def test_geneactiv_s_lux_button_and_temperature_are_no_gyroscope(titled, motion, study):
    frame = table("x,y,z", motion[1]).assign(lux=420, button=0, temperature=31.5)
    frame.insert(0, "time", local_times(motion[0], "%Y-%m-%d %H:%M:%S:%f"))
    title = "Device Type,GENEActiv\nTime Zone,GMT -05:00\n" + "\n" * 98
    folder = study({"s.csv": title * titled + frame.to_csv(index=False, header=False)})
    assert list(folder.layout(["s"]).rates) == ["acc", "temp"]
    prepared = folder.load("s", Preparation(sensors=("acc",), rate=50))
    np.testing.assert_allclose(prepared.signal, motion[1], atol=1e-6)
    assert prepared.timeline.unix[0] == 1718701200 + 5 * 3600 * titled


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("start", "unit"), [(0, 1), (0, 86_400), (45_461, 86_400), (739_421, 86_400)]
)
def test_omgui_s_choices_of_time_and_unit(start, unit, raw, motion, read):
    frame = pd.DataFrame((motion[1] * 256).round().astype(int) if raw else motion[1])
    frame.insert(0, "time", start + motion[0] / unit)
    signal = read(frame.to_csv(index=False, header=False)).signal
    np.testing.assert_allclose(signal, motion[1], atol=0.003)


def test_polar_goes_by_the_sensor_s_clock_and_the_phone_s_date(motion, read):
    t, acc, _ = motion
    frame = table("X [mg],Y [mg],Z [mg]", 1000 * acc)
    frame.insert(0, "sensor timestamp [ns]", 599_616 * 10**12 + np.arange(400) * 20_000_000)
    frame.insert(0, "Phone timestamp", local_times(t + 0.013 * (np.arange(400) % 3)))
    prepared = read(frame.to_csv(index=False, sep=";"), name="s_ACC.txt")
    np.testing.assert_allclose(prepared.signal, acc, atol=1e-4)
    assert (prepared.timeline.unix[0], prepared.timeline.wall_clock[0]) == (1718701200, True)


@pytest.mark.parametrize("sep", ";\t,")
def test_shimmer_s_wrapped_names_and_row_of_units(sep, motion, read):
    t, acc, gyro = motion
    names = [f"{q}_{axis}" for q in ("Accel_LN", "Accel_WR", "Gyro") for axis in "XYZ"]
    header = [f"S_Wrist_{name}_CAL" for name in ("Timestamp_Unix", *names)]
    rows = np.column_stack([1718701200e3 + 1000 * t, 0.9 * G * acc, G * acc, np.degrees(gyro)])
    lines = [header, ["ms", *["m/(s^2)"] * 6, *["deg/s"] * 3], *rows.astype(str)]
    text = f'"sep={sep}"\n' + "".join(sep.join(line) + sep + "\n" for line in lines)
    assert_motion(read(text, BOTH), motion)


PLUG_IN = """
import numpy as np
from fedwear_client.recordings.source import Format, SampleBlock, SensorFile

def open_floats(candidate):
    def read(query):
        with candidate.file.open() as handle:
            values = np.frombuffer(handle.read()).reshape(-1, 3)
        yield SampleBlock(np.arange(len(values)) * 20_000.0, {"acc": values})

    return SensorFile(candidate.file, "Floats", {"acc": None}, read)

FLOATS = Format(open_floats, (".floats",))
"""


def test_a_plug_in_adds_a_format_but_only_where_it_is_allowed(motion, read, tmp_path, monkeypatch):
    (tmp_path / "own_format.py").write_text(PLUG_IN)
    (info := tmp_path / "own_format-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-format\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fedwear.formats]\nfloats = own_format:FLOATS\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(formats, "installed", plugins.installed.__wrapped__)
    monkeypatch.setattr(plugins, "installed", plugins.installed.__wrapped__)
    with pytest.raises(InputError, match="holds no recording"):
        read(motion[1].tobytes(), name="a.floats", options={"formats": ()})
    assert "own_format" not in sys.modules
    for allowed in (("floats",), None):
        prepared = read(motion[1].tobytes(), name="a.floats", options={"formats": allowed})
        np.testing.assert_allclose(prepared.signal, motion[1], atol=1e-6)
