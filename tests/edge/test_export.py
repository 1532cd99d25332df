import base64
import hashlib
import io
import json
import shutil
import sys
import tarfile

import onnx
import pytest

import fedwear
from edge.specimens import assert_same, samples, save_run, write
from fedwear.export import bundling, web_runtime
from fedwear_client.edge.bundle import Bundle
from fedwear_common.errors import InputError, StudyError
from fedwear_server.privacy.statement import Statement

MOTION = ("acc", "gyro")
PLAIN = {"encoder": "none", "features": "compact"}


@pytest.fixture
def recording(tmp_path):
    return write(tmp_path / "r.csv", MOTION, *samples(MOTION, 90, gaps=[("gyro", 60, 80)]))


def test_a_bundle_answers_as_its_run(run, bundle, recording):
    assert_same(fedwear.predict(bundle, recording), fedwear.predict(run, recording))


def test_int8_is_static_small_and_close(run, bundle, recording):
    manifest = Bundle(bundle).manifest
    assert len(manifest.graphs) == 4
    for task in "activity", "fatigue":
        path = bundle / f"{task}.int8.onnx"
        graph = onnx.load(path).graph
        assert path.stat().st_size == manifest.graphs[path.name].bytes < 150_000
        assert {node.domain for node in graph.node} == {""}
        assert "DynamicQuantizeLinear" not in {node.op_type for node in graph.node}
        assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.initializer)
    found, expected = fedwear.predict(bundle, recording, int8=True), fedwear.predict(run, recording)
    assert (found.activity == expected.activity).mean() > 0.95
    assert 0 < (found.fatigue - expected.fatigue).abs().max() < 0.3


def test_an_int8_model_that_disagrees_is_not_offered(export, tmp_path, monkeypatch):
    quantise = bundling.quantise  # Calibrated on stillness, it cannot hold any motion.
    monkeypatch.setattr(bundling, "quantise", lambda g, names, w: quantise(g, names, w * 0))
    out = export(save_run(tmp_path / "run", **PLAIN), tmp_path / "bundle")
    assert [path.name for path in out.glob("*.onnx")] == ["activity.float.onnx"]
    with pytest.raises(InputError, match=r"does not offer it, as it.* torch (on|is) [0-9]"):
        Bundle(out, "int8")


def test_a_float_model_that_disagrees_stops_the_export(export, tmp_path, monkeypatch):
    trace = bundling.trace
    monkeypatch.setattr(bundling, "trace", lambda f, *a, **k: trace(lambda x: f(x * 2), *a, **k))
    with pytest.raises(StudyError, match="cannot be exported"):
        export(save_run(tmp_path / "run", **PLAIN), tmp_path / "bundle")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(("private", "epsilon"), [(True, 3), (False, None)])
def test_a_guarantee_travels_only_with_a_private_model(export, tmp_path, private, epsilon):
    run = save_run(tmp_path / "run", private=private, **PLAIN)
    (run / "privacy.json").write_text(Statement(epsilon=3, unit="subject").model_dump_json())
    run.chmod(0o700)
    out = export(run, tmp_path / "bundle")
    assert out.stat().st_mode & 0o777 == 0o700
    assert json.loads((out / "privacy.json").read_text())["epsilon"] == epsilon


def test_what_cannot_be_exported_is_refused(export, run, bundle, tmp_path):
    for source, out, message in [
        (run, bundle, "never overwrites"),
        (tmp_path, tmp_path / "new", "there is no model"),
        (save_run(tmp_path / "bare", classes=()), tmp_path / "new", "no head"),
        (save_run(tmp_path / "dp", private=True, **PLAIN), tmp_path / "new", r"privacy\.json"),
    ]:
        with pytest.raises(InputError, match=message):
            export(source, out)


@pytest.mark.parametrize("name", ["bundle.json", "fatigue.float.onnx"])
def test_a_damaged_bundle_names_the_file(bundle, recording, tmp_path, name):
    copy = shutil.copytree(bundle, tmp_path / "copy", ignore=shutil.ignore_patterns("phone"))
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{name}: it is .*damaged"):
        fedwear.predict(copy, recording)


@pytest.fixture
def npm(tmp_path, monkeypatch):
    """An empty cache, and a function that makes the only `npm` hand out the given bytes."""
    monkeypatch.setenv("FEDWEAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def offer(content):
        target = "Path(sys.argv[sys.argv.index('--pack-destination') + 1])"
        (tmp_path / "npm").write_text(
            f"#!{sys.executable}\nimport sys\nfrom pathlib import Path\n"
            f"({target} / {web_runtime.ARCHIVE!r}).write_bytes({content!r})"
        )
        (tmp_path / "npm").chmod(0o755)

    return offer


def test_without_npm_the_rest_is_exported_and_says_why(npm, tmp_path):
    manifest = bundling.export(save_run(tmp_path / "run", **PLAIN), tmp_path / "bundle")
    assert "npm could not fetch" in manifest.withheld["phone"]
    assert Bundle(tmp_path / "bundle").manifest == manifest
    assert not (tmp_path / "bundle" / "phone").exists()


def test_only_the_pinned_runtime_is_used_and_it_is_fetched_once(npm, tmp_path, monkeypatch):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("package/dist/ort-wasm-simd-threaded.wasm"))
    npm(packed.getvalue())
    with pytest.raises(web_runtime.Unavailable, match="pinned checksum"):
        web_runtime.web_runtime()
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    monkeypatch.setattr(web_runtime, "SHA512", digest)
    assert web_runtime.web_runtime() == {"ort.wasm": b""}
    (tmp_path / "npm").unlink()
    assert web_runtime.web_runtime() == {"ort.wasm": b""}
