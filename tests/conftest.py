"""Every test runs in a temporary home, with Flower's and Ray's outside calls switched off."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

REAL_DATA = os.environ.pop("FEDWEAR_DATA", None)
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On Linux too, this binds Ray to 127.0.0.1.
)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks cloud metadata addresses which provider it runs on.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.setenv("FLWR_HOME", str(folder / "flwr"))
        patch.setenv("FEDWEAR_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(autouse=True)
def subnormals():
    """A device that runs in this process flushes them to zero, which Hypothesis refuses."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def motionsense():
    if not REAL_DATA:
        pytest.skip("set FEDWEAR_DATA to MotionSense part A")
    return Path(REAL_DATA).resolve()
