"""Small models with random weights, whose answers vary, and their bundles."""

from pathlib import Path

import pytest

from edge.specimens import save_run
from fedwear.export import bundling, web_runtime

REAL_HOME = (
    Path.home()
)  # Read before the temporary home is set: npm's settings and cache are there.


@pytest.fixture(scope="session")
def runtime():
    """onnxruntime-web's files, or why they cannot be had."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(REAL_HOME))
        try:
            return web_runtime.web_runtime()
        except web_runtime.Unavailable as error:
            return error


@pytest.fixture(scope="session")
def export():
    """Exports without the page, unless given the runtime."""

    def export(run, out, runtime=None):
        def fetch():
            if not isinstance(runtime, dict):
                raise web_runtime.Unavailable("this test needs none")
            return runtime

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bundling, "web_runtime", fetch)
            bundling.export(run, out)
        return out

    return export


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("run"), sensors=("acc", "gyro"), fatigue=600)


@pytest.fixture(scope="session")
def bundle(run, export, runtime, tmp_path_factory):
    return export(run, tmp_path_factory.mktemp("edge") / "bundle", runtime)
