import base64
import hashlib
import io
import json
import shutil
import sys
import tarfile

import numpy as np
import onnx
import pytest

import fedwear
from edge.specimens import ACTIVITY, MOTION, assert_same, samples, save_run, streamed, write
from fedwear.export import bundling, graphs, web_runtime
from fedwear_client.edge.bundle import Bundle
from fedwear_common.errors import InputError, StudyError
from fedwear_common.learning.model_file import Provenance
from fedwear_server.privacy.statement import Spend, Statement

PLAIN = {"encoder": "none", "features": "compact"}
PRIVATE = Provenance(synthetic=True, private=True, asked=1)


@pytest.fixture
def recording(tmp_path):
    return write(tmp_path / "r.csv", MOTION, *samples(MOTION, 90, gaps=[("gyro", 60, 80)]))


def test_a_bundle_answers_as_its_run(run, bundle, recording):
    assert_same(fedwear.predict(bundle, recording), fedwear.predict(run, recording))


def test_a_personal_baseline_reaches_a_bundle_a_stream_and_the_features(export, tmp_path):
    skin, slow = ("eda",), ACTIVITY.replace(window=1000, hop=500)
    run = save_run(tmp_path / "run", sensors=skin, targets=(slow,), personal=True, **PLAIN)
    bundle, (times, rows) = export(run, tmp_path / "bundle"), samples(skin, 120)
    (people := tmp_path / "people/ann").mkdir(parents=True)
    alone = fedwear.predict(bundle, path := write(people / "calm.csv", skin, times, rows))
    assert_same(alone, fedwear.predict(run, path))
    assert streamed(fedwear.stream(bundle), times, rows)[-1].confidence == pytest.approx(
        alone.confidence.iloc[-1], abs=1e-3
    )
    write(people / "sweaty.csv", skin, times, 3 * rows)
    write(people.with_name("bo.csv"), skin, times, rows)
    features = fedwear.embed(bundle, people.parent).set_index(["subject", "recording"])
    personal = features.filter(like="personal_")
    assert (
        np.abs(personal.loc["ann"].mean()).max() < 0.01
        and np.abs(personal.loc["bo"].mean()).max() < 0.01
    )
    assert personal.groupby(level=[0, 1]).mean().abs().max(axis=None) > 0.5


def test_int8_is_static_small_and_close(run, bundle, recording):
    manifest = Bundle(bundle).manifest
    assert len(manifest.graphs) == 6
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


def test_the_manifest_keeps_its_first_keys_and_the_graphs_hold_no_path(bundle):
    manifest = json.loads((bundle / "bundle.json").read_text())
    contract = manifest["contract"]
    assert contract["classes"] == contract["targets"][0]["classes"]
    assert contract["fatigue"] == {"window": 600, "cutoff": None, "range": [0, 10]}
    assert not any(b"model.py" in path.read_bytes() for path in bundle.glob("*.onnx"))


def test_a_declaration_travels_with_the_bundle(bundle):
    (sentence,) = Bundle(bundle).manifest.declarations
    assert "on 7 people" in sentence
    assert Statement.read(bundle / "privacy.json").declarations[0].people == 7


@pytest.fixture(scope="module")
def converted():
    return {}


@pytest.fixture
def plain(converted, monkeypatch):
    """Converts the plain model only once, since the exporter takes seconds."""
    convert = graphs.convert

    def once(*arguments):
        converted["graph"] = converted.get("graph") or convert(*arguments)
        return converted["graph"]

    monkeypatch.setattr(graphs, "convert", once)
    return PLAIN


def test_an_int8_model_that_disagrees_is_not_offered(export, plain, tmp_path, monkeypatch):
    quantise = graphs.quantise  # Calibrated on stillness, it cannot hold any motion.
    still = lambda feeds: ({"window": feed["window"] * 0} for feed in feeds)  # noqa: E731
    monkeypatch.setattr(graphs, "quantise", lambda graph, feeds: quantise(graph, still(feeds)))
    out = export(save_run(tmp_path / "run", **plain), tmp_path / "bundle")
    assert [path.name for path in out.glob("*.onnx")] == ["activity.float.onnx"]
    with pytest.raises(InputError, match=r"does not offer it, as it.* torch (on|is) [0-9]"):
        Bundle(out, "int8")


def test_a_float_model_that_disagrees_stops_the_export(export, plain, tmp_path, monkeypatch):
    compare = graphs.compare
    monkeypatch.setattr(
        graphs, "compare", lambda graph, rows, *rest: compare(graph, 2 * rows, *rest)
    )
    with pytest.raises(StudyError, match="cannot be exported"):
        export(save_run(tmp_path / "run", **plain), tmp_path / "bundle")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(("provenance", "epsilon"), [(PRIVATE, 3), (None, None)])
def test_a_guarantee_travels_only_with_a_private_model_and_no_name_does(
    export, plain, tmp_path, provenance, epsilon
):
    run = save_run(tmp_path / "run", provenance=provenance, **plain)
    spends = {"Adalbert": Spend(epsilon=3, events=())}
    statement = Statement(epsilon=3, unit="subject", subjects=spends)
    (run / "privacy.json").write_text(statement.model_dump_json())
    run.chmod(0o700)
    out = export(run, tmp_path / "bundle")
    assert out.stat().st_mode & 0o777 == 0o700
    assert json.loads((out / "privacy.json").read_text())["epsilon"] == epsilon
    assert not [path for path in out.iterdir() if b"Adalbert" in path.read_bytes()]


def test_what_cannot_be_exported_is_refused(export, run, bundle, tmp_path):
    for source, out, message in [
        (run, bundle, "never overwrites"),
        (tmp_path, tmp_path / "new", "there is no model"),
        (save_run(tmp_path / "bare", targets=()), tmp_path / "new", "no head"),
        (
            save_run(tmp_path / "dp", provenance=PRIVATE, **PLAIN),
            tmp_path / "new",
            r"privacy\.json",
        ),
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


def test_without_npm_the_rest_is_exported_and_says_why(npm, plain, tmp_path):
    manifest = bundling.export(save_run(tmp_path / "run", **plain), tmp_path / "bundle")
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
