"""Writes acceleration in g as devices' own files, following each maker's description of them."""

import io
import struct
import zipfile
from datetime import UTC, datetime
from functools import reduce
from operator import xor

import numpy as np

CWA_HEADER = b"MD\xfc\x03".ljust(36, b"\0") + b"\x4a".ljust(988, b"\0")  # 100 Hz and 8 g.
_CWA_BLOCK = np.dtype(
    [
        ("mark", "S4"),
        ("fraction", "<u2"),
        ("ids", "V8"),
        ("time", "<u4"),
        ("scales", "<u2"),
        ("temperature", "<u2"),
        ("events", "V2"),
        ("rate", "u1"),
        ("packing", "u1"),
        ("timed_row", "<i2"),
        ("count", "<u2"),
        ("samples", "V480"),
        ("checksum", "<u2"),
    ]
)


def cwa_blocks(acc, start, rate, gyro=None):
    """An AX3's packed blocks or, with `gyro` in deg/s, an AX6's. Its nominal rate is 100 Hz."""
    size = 120 if gyro is None else 40
    blocks = np.zeros(len(acc) // size, _CWA_BLOCK)
    if gyro is None:
        exponent = (np.abs(acc).max(1) >= 1.99) * 2
        counts = np.rint(acc * 256 / 2 ** exponent[:, None]).astype(int) & 0x3FF
        samples = (counts @ [1, 1 << 10, 1 << 20] | exponent << 30).astype("<u4")
    else:
        samples = np.rint(np.hstack([gyro * 32768 / 2000, acc * 4096])).astype("<i2")
    blocks["samples"] = samples[: len(blocks) * size].reshape(len(blocks), -1).view("V480")[:, 0]
    times = start + np.arange(len(blocks)) * size / rate
    fraction = np.rint(times % 1 * 32768).clip(max=32767).astype(int)
    second = np.floor(times).astype("datetime64[s]")
    year, month, day = (second.astype(f"datetime64[{unit}]") for unit in "YMD")
    clock = (second - day).astype(int)
    date = (year.astype(int) - 30) << 9 | ((month - year).astype(int) + 1) << 5
    date |= (day - month).astype(int) + 1
    blocks["time"] = date << 17 | clock // 3600 << 12 | clock // 60 % 60 << 6 | clock % 60
    blocks["fraction"], blocks["timed_row"] = 0x8000 | fraction, -(fraction * 200 >> 16)
    blocks["mark"], blocks["rate"], blocks["count"] = b"AX\xfc\x01", 0x4A, size
    blocks["packing"], blocks["scales"] = (0x30, 0) if gyro is None else (0x62, 4 << 13 | 2 << 10)
    blocks["temperature"] = 256  # 25 degrees.
    blocks["checksum"] = -blocks.view("<u2").reshape(-1, 256).sum(1, dtype=np.uint16)
    return blocks.tobytes()


def geneactiv(acc, start, rate, zone="GMT +01:00"):
    """Pages of 300 samples, each 12 bits an axis in hexadecimal."""
    calibration = [f"{axis} {fact}" for axis in "xyz" for fact in ("gain:25600", "offset:0")]
    lines = ["Device Identity", "Device Unique Serial Code:1", "Device Type:GENEActiv", *[""] * 15]
    lines += ["Configuration Info", f"Measurement Frequency:{rate} Hz", "", "", f"Time Zone:{zone}"]
    lines += [*[""] * 23, "Calibration Data", *calibration, "Volts:300", "Lux:800", ""]
    lines += ["Memory Status", f"Number of Pages:{len(acc) // 300}", ""]
    counts = np.rint(acc * 256).astype(int) & 0xFFF
    for number, page in enumerate(counts[: len(acc) // 300 * 300].reshape(-1, 300, 3)):
        time = datetime.fromtimestamp(start + 300 * number / rate, UTC)
        lines += ["Recorded Data", "Device Unique Serial Code:1", f"Sequence Number:{number}"]
        lines += [f"Page Time:{time:%Y-%m-%d %H:%M:%S:%f}"[:-3], "Unassigned:", "Temperature:25.0"]
        lines += ["Battery voltage:4.1", "Device Status:Recording"]
        lines += [f"Measurement Frequency:{rate}"]
        lines.append("".join(f"{x:03X}{y:03X}{z:03X}000" for x, y, z in page))
    return "\r\n".join([*lines, ""]).encode()


def gt3x(acc, start, rate, asleep=(), kind=0):
    """A record for each second that is not `asleep`, with y, x and z in 12 bits each."""

    def record(kind, second, payload):
        whole = struct.pack("<BBIH", 0x1E, kind, start + second, len(payload)) + payload
        return whole + bytes([reduce(xor, whole) ^ 0xFF])

    # The rate, and 256 counts a g as a fraction of 24 bits and an exponent.
    log = record(0x15, 0, struct.pack("<HHIHHI", 1, 10, rate, 0, 55, 9 << 24 | 1 << 22))
    counts = np.rint(acc[:, [1, 0, 2]] * 256).astype(int) & 0xFFF
    for second, own in enumerate(counts.reshape(-1, 3 * rate)):
        if second not in asleep:
            log += record(kind, second, bytes.fromhex("".join(f"{count:03x}" for count in own)))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("log.bin", log)
        archive.writestr("info.txt", f"Sample Rate: {rate}\r\nTimeZone: 01:00:00\r\n")
    return packed.getvalue()


def embrace_plus(acc, start, rate, minor=5):
    """Acceleration, a constant EDA, and a gyroscope that was switched off."""
    import fastavro

    def schema(name, value):
        if isinstance(value, dict):
            fields = [{"name": k, "type": schema(name + k, v)} for k, v in value.items()]
            return {"type": "record", "name": name, "fields": fields}
        if isinstance(value, list):
            return {"type": "array", "items": schema(name, (value or [0])[0])}
        return "double" if isinstance(value, float) else "long"

    def stream(hertz, **values):
        return {"timestampStart": start * 10**6, "samplingFrequency": float(hertz), **values}

    scale = {"physicalMin": -16, "physicalMax": 16, "digitalMin": -32768, "digitalMax": 32768}
    scale["conversionFactor"] = 1 / 4096
    counts = np.rint(acc * (4096 if minor >= 5 else 2048)).astype(int).T.tolist()
    raw = {
        "accelerometer": stream(rate, imuParams=scale, **dict(zip("xyz", counts, strict=True))),
        "gyroscope": stream(0, imuParams=scale, x=[], y=[], z=[]),
        "eda": stream(4, values=[2.5] * (4 * len(acc) // rate)),
    }
    session = {"schemaVersion": {"major": 6, "minor": minor}, "timezone": 3600, "rawData": raw}
    fastavro.writer(packed := io.BytesIO(), schema("Session", session), [session])
    return packed.getvalue()


def edf(acc, start, rate, labels=("Accelerometer X", "Accelerometer Y", "Accelerometer Z")):
    """In mg, beside an ECG."""
    import edfio

    signals = [
        edfio.EdfSignal(1000 * axis, rate, label=label, physical_dimension="mg")
        for label, axis in zip(labels, acc.T, strict=True)
    ]
    signals.append(edfio.EdfSignal(acc[::2, 0], rate / 2, label="ECG", physical_dimension="uV"))
    moment = datetime.fromtimestamp(start, UTC)
    recording = edfio.Recording(startdate=moment.date())
    return edfio.Edf(signals, recording=recording, starttime=moment.time()).to_bytes()
