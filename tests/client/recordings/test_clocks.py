"""Bursts, zones, pauses and stated starts: every sample and label keeps its true time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwear_client.recordings import table
from fedwear_client.recordings.bursts import even_out
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import Preparation

NINE = 1_718_701_200  # 09:00 UTC on 18 June 2024.
ACC = Preparation(sensors=("acc",), rate=50)
AXES = ["acc_x", "acc_y", "acc_z"]


def in_packets(frame, size, spread=0.0):
    rows = np.arange(len(frame))
    times = frame.timestamp.to_numpy()[rows // size * size] + rows % size * spread
    return frame.assign(timestamp=(NINE + times).round(4))


@pytest.mark.parametrize("rate", [25, 50, 104])
@pytest.mark.parametrize(("size", "spread"), [(2, 0), (3, 0), (13, 0.001), (52, 0), (52, 0.0002)])
def test_packets_and_bursts_are_spaced_evenly(rate, size, spread, walk, read):
    frame = walk(26, rate)
    prepared = read(in_packets(frame, size, spread))
    assert prepared.stretches.stop.tolist() == [1300]
    np.testing.assert_allclose(prepared.signal, read(frame).signal, atol=0.004)


def test_bursts_are_evened_across_blocks_with_their_labels(walk, study, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_BYTES", 20_000)
    frame = walk(20, 50).assign(activity=np.repeat(["sit", "walk"], [505, 495]))
    prepared = study({"s.csv": in_packets(frame, 10, 0.001)}).load("s", ACC)
    np.testing.assert_allclose(prepared.signal, frame[AXES], atol=0.002)
    assert prepared.labels["activity"].stop.tolist() == [505, 1000]


def test_each_segment_evens_out_its_own_bursts(walk, read):
    frame = walk(25, 50)
    signal = read(in_packets(frame, 50, 0.001), segment=400).signal
    np.testing.assert_allclose(signal, frame[AXES][:1200], atol=0.002)


def test_a_lost_packet_leaves_its_hole(walk, read):
    frame = walk(20, 50)
    signal = read(in_packets(frame, 10).drop(range(500, 520))).signal
    np.testing.assert_allclose(signal[520:], frame[AXES][520:], atol=0.002)


@given(st.integers(0, 100), st.sampled_from([20, 50, 100]), st.floats(0, 0.6))
def test_true_times_are_kept_however_many_samples_are_lost(seed, rate, lost):
    times = np.arange(2000) * 1e6 / rate
    times = times[np.random.default_rng(seed).random(2000) > lost]
    assert even_out(times) is times


@given(st.integers(0, 100), st.sampled_from([50, 100, 200]), st.sampled_from([0.1, 0.2, 0.3]))
def test_samples_that_wait_for_a_busy_phone_get_their_steps_back(seed, rate, wait):
    true = np.arange(3000) * 1e6 / rate
    waits = np.random.default_rng(seed).uniform(0.5, 1.3, 2000) * wait * 1e6
    deliveries = waits.cumsum().round()
    errors = even_out(deliveries[np.searchsorted(deliveries, true)]) - true
    assert np.median(np.abs(np.diff(errors))) < 0.02 * 1e6 / rate


def hours(walk, spelling):
    """Ten seconds at nine, ten and eleven o'clock in London, an hour ahead of UTC."""
    frame = pd.concat([walk(10, 50, start=3600 * hour) for hour in range(3)])
    local = pd.to_datetime(NINE * 1000 + (frame.timestamp * 1000).round(), unit="ms")
    unix = frame.timestamp + NINE - 3600
    return frame.assign(timestamp=local.dt.strftime(spelling) if spelling else unix)


def diary(spelling):
    """An entry for each of those hours."""
    starts = NINE + 3600 * np.arange(3)
    start, end = (
        pd.to_datetime(t, unit="s").strftime(spelling) if spelling else t - 3600
        for t in (starts, starts + 10)
    )
    return pd.DataFrame({"subject": "s", "start": start, "end": end, "activity": list("abc")})


LOCAL, ZONED, UNIX = "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f+01:00", None


def assert_labelled_in_order(prepared):
    labels = prepared.labels["activity"]
    assert (labels.stop.tolist(), labels.value.tolist()) == ([500, 1000, 1500], [0, 1, 2])


@pytest.mark.parametrize("labels", [LOCAL, ZONED, UNIX, "%d.%m.%Y %I:%M:%S %p"])
@pytest.mark.parametrize("signal", [LOCAL, ZONED, UNIX, f"{LOCAL}+0100 [Europe/London]"])
def test_labels_land_on_their_hour_or_the_zone_is_asked_for(signal, labels, walk, study):
    files = {"s.csv": hours(walk, signal), "activity_labels.csv": diary(labels)}
    local = labels not in (ZONED, UNIX)
    if (signal is UNIX and local) or (signal == LOCAL and not local):
        with pytest.raises(InputError, match=r"activity_labels\.csv: .*data\.timezone"):
            study(files).load("s", ACC)
    else:
        assert_labelled_in_order(study(files).load("s", ACC))
    assert_labelled_in_order(prepared := study(files, timezone="Europe/London").load("s", ACC))
    assert (prepared.timeline.unix[0], prepared.timeline.utc_offset[0]) == (NINE - 3600, 3600)


def test_a_unix_column_wins_over_a_local_one_which_tells_the_offset(walk, study):
    frame = hours(walk, LOCAL).assign(**{"epoch (s)": hours(walk, UNIX).timestamp})
    for labels in (LOCAL, UNIX):
        folder = study({"s.csv": frame, "activity_labels.csv": diary(labels)})
        assert_labelled_in_order(folder.load("s", ACC))


@pytest.mark.parametrize("night", ["2024-03-31 00:59:50", "2024-10-27 00:59:50"])
@pytest.mark.parametrize("clock", ["phone", "zoned", "device"])
def test_a_change_of_daylight_saving_breaks_nothing(night, clock, walk, read):
    frame = walk(20, 50)
    utc = pd.Timestamp(night, tz="UTC") + pd.to_timedelta((frame.timestamp * 1000).round(), "ms")
    local = utc.dt.tz_convert("Europe/London")
    if clock == "device":
        local = utc + local[0].utcoffset()
    frame["timestamp"] = local.dt.strftime(LOCAL + "%z" * (clock == "zoned"))
    prepared = read(frame, options={"timezone": "Europe/London"} if clock != "zoned" else {})
    assert prepared.stretches.stop.tolist() == [1000]
    assert prepared.timeline.unix[0] == utc[0].timestamp()


def test_phyphox_pauses_are_gaps_and_labels_may_use_either_clock(walk, study):
    names = ["Time (s)", *(f"Acceleration {axis} (m/s^2)" for axis in "xyz")]
    data = (walk(10, 50).iloc[:, :4] * [1, 9.81, 9.81, 9.81]).set_axis(names, axis=1)
    events = f"event,experiment time,system time\nSTART,0,{NINE}\nPAUSE,4,{NINE + 4}\n"
    events += f"START,4,{NINE + 600}\nPAUSE,10,{NINE + 606}\n"
    labels = f"subject,start,end,activity\ns,0,4,a\ns,{NINE + 601},{NINE + 603},b\n"
    files = {"s/Raw Data.csv": data, "s/meta/time.csv": events, "activity_labels.csv": labels}
    prepared = study(files).load("s", ACC)
    assert prepared.stretches.value.tolist() == [0, 600]
    found = prepared.labels["activity"]
    assert (found.first.tolist(), found.stop.tolist()) == ([0, 250], [200, 350])


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(
    ("order", "date"),
    [("M/d/yyyy", "3/4/2024"), ("dd/MM/yyyy", "04/03/2024"), ("d-M-yy", "4-3-24")],
)
def test_actilife_states_its_date_order_and_its_start(order, date, timed, walk, study):
    title = f"--- Data File Created By ActiGraph GT3X+ ActiLife v6 date format {order} at 50 Hz ---"
    title += f"\nStart Time 09:00:00\nStart Date {date}\nEpoch Period (hh:mm:ss) 00:00:00\n-----\n"
    frame = walk(8, 50).iloc[:, :4]
    frame["timestamp"] = [f"{date} 09:00:{second:06.3f}" for second in frame.timestamp]
    text = title + (frame if timed else frame[AXES]).to_csv(index=False, header=order[0] == "M")
    labels = "subject,start,end,activity\ns,2024-03-04 09:00:02,2024-03-04 09:00:05,a\n"
    found = study({"s.csv": text, "activity_labels.csv": labels}).load("s", ACC).labels["activity"]
    assert (found.first.tolist(), found.stop.tolist()) == ([100], [250])
