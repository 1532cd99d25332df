import json

import numpy as np
import pandas as pd
import pytest
import torch

import fedwear
from fedwear.budget.account import account
from fedwear.export.bundling import export
from fedwear_common.learning.model_file import load_model
from fedwear_common.signals.sensors import Preparation
from fedwear_server.reports.privacy import headline
from fedwear_simulation.datasets.catalogue import open_dataset


def unseen(subject):
    """A subject's recordings, a label on each row."""
    own = open_dataset("synthetic").load(subject, Preparation(sensors=("acc",), rate=50))
    labels = own.labels["activity"]
    table = pd.DataFrame(own.signal, columns=["acc_x", "acc_y", "acc_z"]).assign(activity="")
    for first, stop, value in zip(labels.first, labels.stop, labels.value, strict=True):
        table.loc[first : stop - 1, "activity"] = labels.classes[int(value)]
    return table.assign(timestamp=np.arange(len(table)) / 50)


@pytest.fixture(scope="module")
def person():
    return unseen("5")


def accuracy(model, table, path):
    table.to_csv(path, index=False)
    answers = fedwear.predict(model, path)
    truth = table.activity.to_numpy()[((answers.start + answers.end) * 25).astype(int)]
    return (answers.activity == truth)[truth != ""].mean()


def test_a_few_labelled_minutes_help_on_other_recordings(usual, tmp_path):
    gains = []
    for subject in range(5, 13):  # One person's few windows can go either way.
        person = unseen(str(subject))
        early, late = person[: len(person) // 2], person[len(person) // 2 :]
        early.to_csv(tmp_path / "early.csv", index=False)
        done = fedwear.personalize(usual.folder, tmp_path / "early.csv", tmp_path / str(subject))
        models = usual.folder, done.folder
        before, after = (accuracy(model, late, tmp_path / "late.csv") for model in models)
        gains.append(after - before)
    assert np.mean(gains) > 0.03
    assert json.loads((done.folder / "privacy.json").read_text())["epsilon"] is None
    with pytest.raises(fedwear.InputError, match="never overwritten"):
        fedwear.personalize(usual.folder, tmp_path / "early.csv", done.folder)


def test_classes_that_were_not_labelled_are_kept(usual, person, tmp_path):
    shared = load_model(usual.folder)[0]
    classes = shared.spec.contract.target("activity").classes
    renamed = dict.fromkeys(classes[3:], "") | {classes[2]: "juggling"}
    person.replace({"activity": renamed}).to_csv(tmp_path / "some.csv", index=False)
    done = fedwear.personalize(usual.folder, tmp_path / "some.csv", tmp_path / "mine")
    old, new = (m.heads["activity"].layers[0].weight for m in (shared, load_model(done.folder)[0]))
    assert (done.kept, done.unknown) == (classes[2:], ("juggling",))
    assert torch.equal(old[2:], new[2:])
    assert not torch.equal(old[:2], new[:2])
    torch.testing.assert_close(old[:2].sum(0), new[:2].sum(0))


def test_a_recording_without_labels_is_refused(usual, person, tmp_path):
    person.drop(columns="activity").to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(fedwear.InputError, match=r"bare\.csv.*two or more"):
        fedwear.personalize(usual.folder, tmp_path / "bare.csv", tmp_path / "mine")
    assert not (tmp_path / "mine").exists()


def test_a_bundle_is_personalised_and_exported_again(usual, person, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Without npm, nothing is fetched for the phone page.
    person[:12_000].to_csv(own := tmp_path / "own.csv", index=False)
    export(usual.folder, tmp_path / "shared")
    assert load_model(tmp_path / "shared")[1].subjects == {}
    done = fedwear.personalize(tmp_path / "shared", own, tmp_path / "mine")
    direct = fedwear.personalize(usual.folder, own, tmp_path / "direct")
    assert load_model(done.folder)[0].weights() == load_model(direct.folder)[0].weights()
    export(done.folder, bundle := tmp_path / "bundle")
    assert bundle.stat().st_mode & 0o777 == 0o700
    assert fedwear.predict(bundle, own).activity.equals(fedwear.predict(done.folder, own).activity)
    assert "one person's data" in " ".join(headline(account(bundle)))
