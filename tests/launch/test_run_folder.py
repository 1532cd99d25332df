"""What a finished run keeps, and who may read it."""

import pytest

from fedwear_common.learning.model_file import load_model
from fedwear_server.study.checkpoint import Checkpoint
from stored.make import simulate

NAMES = {name: seed for seed, name in enumerate("abcdefg")}


@pytest.fixture(scope="module")
def results(tmp_path_factory, record, run):
    root = tmp_path_factory.mktemp("folder")
    (root / "run").mkdir(mode=0o755)
    return run(
        root / "run", record(root / "data", NAMES), {"data.test_subjects": "g"}, private=True
    )


def test_every_file_but_those_to_share_is_the_owners_alone(results):
    assert results.folder.stat().st_mode & 0o777 == 0o700
    files = {file for file in results.folder.rglob("*") if file.is_file()}
    shared = set((results.folder / "share").iterdir())
    assert {file.name for file in shared} == {"README.txt", "model.safetensors", "privacy.json"}
    assert {file.stat().st_mode & 0o777 for file in files - shared} == {0o600}


def test_it_keeps_no_secret_or_confusion_matrix_and_still_resumes_to_its_results(results):
    weights = load_model(results.folder)[0].weights()
    for again in (results, simulate(results.folder, {}, resume=True)):
        assert not (again.folder / "devices/secret").exists()
        assert not Checkpoint.load(again.folder).scores
        assert (again.metrics.tasks, again.privacy) == (results.metrics.tasks, results.privacy)
        assert again.config.origin == results.config.origin
    assert load_model(results.folder)[0].weights() == weights


def test_a_model_says_how_many_people_were_asked(results):
    provenance = load_model(results.folder)[1]
    assert (provenance.asked, provenance.people) == (6, 6)
