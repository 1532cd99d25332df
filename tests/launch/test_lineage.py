"""A model's spend and declarations follow it through `--from`, and its file names nobody."""

import json
import shutil
from pathlib import Path

import pytest

from fedwear_client.core.ledger import Ledger
from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import load_model
from fedwear_common.privacy.declarations import Declaration
from fedwear_server.aggregation.federation import Federation
from fedwear_server.privacy.lineage import read_provenance
from fedwear_server.privacy.participants import Participants
from fedwear_server.results.run_folder import Config
from stored.make import STORED, fedwear, simulate

PEOPLE = {"person-ada": 1, "person-bo": 2, "person-cy": 3}
ENCODER = {"model.encoder": "separable", "privacy.shares.pretrain": 1, "privacy.pretrain.rounds": 1}
FALSE = r"initial\.public=true, here or in a run before it, is false"


def start(earlier, **more):
    return {"initial.run": str(earlier)} | {f"initial.{k}": v for k, v in more.items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory, record, run):
    """Run A has no DP. Run B starts from it, on other people who have the same names."""
    root = tmp_path_factory.mktemp("lineage")
    run(root / "A", record(root / "first", PEOPLE))
    others = record(root / "others", {name: seed + 10 for name, seed in PEOPLE.items()})
    run(root / "B", others, start(root / "A", public=True), private=True)
    return root


@pytest.mark.parametrize("names", [PEOPLE, {"x": 21, "y": 22, "z": 3}], ids=["moved", "renamed"])
def test_the_same_people_cannot_be_declared_to_be_others(root, run, record, tmp_path, names):
    for data in (root / "first", record(tmp_path / "copy", names)):
        with pytest.raises(InputError, match=FALSE):
            run(tmp_path / "out", data, start(root / "A", public=True), private=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("public", [False, True])
def test_nor_can_they_come_back_through_a_run_on_other_people(root, run, tmp_path, public):
    later = start(root / "B", public=public) | {"privacy.epsilon": 8}
    with pytest.raises(InputError, match=FALSE):
        run(tmp_path, root / "first", later, private=True)


def test_a_declaration_and_the_spend_reach_every_later_model(root, run, tmp_path):
    later = run(tmp_path, root / "others", start(root / "B") | {"privacy.epsilon": 8}, private=True)
    for folder in (root / "B", later.folder, later.folder / "share"):
        assert load_model(folder)[1].declarations == (Declaration(people=3, private=False),)
    before = json.loads((root / "B/privacy.json").read_text())["subjects"]["person-bo"]["events"]
    after = later.privacy.subjects["person-bo"].events
    assert [event.model_dump() for event in after[: len(before)]] == before
    assert len(after) > len(before)
    [spend] = load_model(later.folder)[1].spends
    assert (spend.people, spend.events) == (3, after)


def test_a_private_run_knows_its_people_by_public_facts_alone(run, record, tmp_path):
    def data(name, seeds):
        return record(tmp_path / name, seeds, seconds=lambda seed: 40 + seed % 10)

    def marks(folder):
        return json.loads((folder / "participants.json").read_text())["marks"]

    first = run(tmp_path / "A", data("first", PEOPLE), ENCODER, private=True).folder
    (tmp_path / "first").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=FALSE):
        run(tmp_path / "B", tmp_path / "moved", start(first, public=True), private=True)
    other_values = data("first", {name: seed + 10 for name, seed in PEOPLE.items()})
    assert marks(run(tmp_path / "C", other_values, ENCODER, private=True).folder) == marks(first)


def test_a_new_name_does_not_make_a_person_unseen(root, run, record, tmp_path):
    data = record(tmp_path / "data", {"w": 20, "x": 21, "y": 22, "z": 3})
    with pytest.raises(InputError, match="'z' has the recordings of its subject 'person-cy'"):
        run(tmp_path / "out", data, start(root / "A") | {"data.test_subjects": "z"})


def test_a_synthetic_run_from_a_real_model_says_that_real_people_took_part(root, run, tmp_path):
    later = start(root / "A", public=True) | {"data.classes": "sitting,walking"}
    results = run(tmp_path, "synthetic:3", later, private=True)
    provenance = load_model(tmp_path)[1]
    assert results.config.origin.partly_real and provenance.synthetic and provenance.partly_real


def test_the_charge_for_a_pooled_score_is_inherited(run, record, tmp_path, monkeypatch):
    data, tested = record(tmp_path / "data", dict(zip("abcxyz", range(6)))), "x,y,z"  # noqa: B905
    with monkeypatch.context() as patch:
        patch.setattr(Federation, "sharing", lambda *_: ())
        patch.setattr(Federation, "pooling", lambda _, subjects: tuple(subjects))
        patch.setattr(Ledger, "charge", lambda *_: None)  # A simulated test subject has no ledger.
        first = run(tmp_path / "A", data, ENCODER | {"data.test_subjects": tested}, private=True)
    paid = first.privacy.subjects["x"].events
    later = start(first.folder) | {"privacy.epsilon": 8, "data.test_subjects": "y,z"}
    spends = run(tmp_path / "B", data, later, private=True).privacy.subjects
    assert spends["y"].events == paid and spends["x"].events[: len(paid)] == paid
    assert len(spends["x"].events) > len(paid)
    assert Participants.read(tmp_path / "B").trainers == set("abcx")


def test_no_run_starts_from_a_model_whose_participants_are_lost(root, run, tmp_path):
    (shutil.copytree(root / "B", tmp_path / "B") / "participants.json").unlink()
    with pytest.raises(InputError, match=r"participants\.json"):
        run(tmp_path / "out", root / "others", start(tmp_path / "B"), private=True)


def test_nothing_that_is_passed_on_names_a_participant(root, tmp_path):
    fedwear(f"export {root / 'B'} --out {tmp_path / 'bundle'}")
    passed = [root / "B/model.safetensors", *(root / "B/share").iterdir()]
    for file in [*passed, *(tmp_path / "bundle").glob("*.*")]:
        assert b"person-" not in file.read_bytes(), file


def test_a_run_of_the_first_release_keeps_its_people_and_its_declaration(tmp_path):
    stored = Path(shutil.copytree(STORED / "0.1.0/run", tmp_path / "run"))
    assert load_model(stored)[1].subjects.keys() == {"1", "2", "3", "4"}
    private = {"privacy.epsilon": 4, "data.source": "synthetic:6", "data.tasks": "activity"}
    with pytest.raises(InputError, match=FALSE):
        simulate(tmp_path / "out", start(stored, public=True) | private)

    config = Config.read(stored)
    declared = config.settings.initial.replace(run=str(tmp_path / "gone"), public=True)
    config.replace(settings=config.settings.replace(initial=declared)).write(stored)
    provenance = read_provenance(stored)
    assert provenance.declarations == (Declaration(),)
    assert (provenance.subjects, provenance.people) == ({}, 4)
