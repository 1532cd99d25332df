"""A dry run finds, without a server, the settings that would waste the devices' budgets."""

from contextlib import closing

import numpy as np
import pytest

from deployment.rig import TRIAL, Site, fedwear

STUDY = "--epsilon=8", "--test-subjects=none", "--dry-run", "--set=data.window=4", TRIAL


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        for name in "123":
            site.add(name)
        times = np.arange(4000) / 50
        rows = np.random.default_rng(0).normal([0, 0, -1], 0.1, (len(times), 3)).round(3)
        table = np.column_stack([times, rows, np.where(times < 40, "sit", "wlk"), 3 + times // 40])
        header = "timestamp,acc_x,acc_y,acc_z,activity,mood"
        np.savetxt(site.root / "pilot.csv", table, "%s", ",", header=header, comments="")
        yield site


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("data.classes=Sit,WLK", 0, "The pilot's windows of activity"),
        ("data.classes=sitting,walking", 2, "labelled sitting, walking. Its labels are: sit, wlk"),
        ("data.classes=sit,wlk data.sensors=acc,gyro", 2, "gyro"),
        ("targets.mood.range=[0,10]", 0, "mood runs from 3 to"),
        ("targets.mood.range=[0,1]", 2, "beyond the study's range"),
    ],
)
def test_the_settings_are_checked_against_the_pilot(site, flags, status, message):
    given = [f"--set={flag}" for flag in ("data.sensors=acc", *flags.split())]
    pilot, out = site.root / "pilot.csv", site.root / "out"
    ran = fedwear("server", "run", site.server.path, *STUDY, *given, "--pilot", pilot, "--out", out)
    assert ran.status == status and message in ran.text
    assert ("No device was asked" in ran.text) == (status == 0) and not out.exists()
