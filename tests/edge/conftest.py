"""Small models with random weights, whose answers vary, and their bundles."""

from pathlib import Path

import pytest

from edge.specimens import ACTIVITY, FATIGUE, MOTION, POSTURE, Recurrent, save_run
from fedwear.export import bundling, web_runtime
from fedwear_common.learning.encoders import ENCODERS
from fedwear_common.learning.model_file import Provenance

# It is read before the temporary home is set. npm's settings and fedwear's cache are there.
REAL_HOME = Path.home()


@pytest.fixture(scope="session")
def runtime():
    """onnxruntime-web's files, or why they cannot be had."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(REAL_HOME))
        patch.delenv("FEDWEAR_CACHE", raising=False)
        try:
            return web_runtime.web_runtime()
        except web_runtime.Unavailable as error:
            return error


@pytest.fixture(scope="session")
def export():
    """Exports without the page, unless given the runtime."""

    def export(run, out, runtime=None, **how):
        def fetch():
            if not isinstance(runtime, dict):
                raise web_runtime.Unavailable("this test needs none")
            return runtime

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bundling, "web_runtime", fetch)
            bundling.export(run, out, **how)
        return out

    return export


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return save_run(
        tmp_path_factory.mktemp("run"),
        sensors=MOTION,
        features="compact",
        familiar=("activity",),
        targets=(ACTIVITY, FATIGUE, POSTURE),
        provenance=Provenance(synthetic=True, private=False, asked=1, declarations=[{"people": 7}]),
    )


@pytest.fixture(scope="session")
def bundle(run, export, runtime, tmp_path_factory):
    return export(run, tmp_path_factory.mktemp("edge") / "bundle", runtime, carry="in a pocket")


@pytest.fixture(scope="session")
def own_encoder_bundle(export, runtime, tmp_path_factory):
    """The bundle of a plug-in encoder. Nothing that reads it can build that encoder."""
    folder = tmp_path_factory.mktemp("own")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENCODERS.built_in, "recurrent", Recurrent)
        run = save_run(folder / "run", encoder="recurrent", features="none")
        return export(run, folder / "bundle", runtime)
