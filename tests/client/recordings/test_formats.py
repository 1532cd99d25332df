"""Every app's export of the same motion gives the same signal."""

import numpy as np
import pandas as pd
import pytest

from fedwear_common.errors import InputError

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
