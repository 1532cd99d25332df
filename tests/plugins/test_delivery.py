"""A delivered model is held to the owner's policy, as a study's instructions are."""

import pytest

from deployment.rig import succeed
from fedwear.owner_data import OwnerData
from fedwear_client.deployment.delivery import keep_model
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.errors import Refusal
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance, pack_model
from privacy import rig


def deliver(path, content, *words):
    succeed("device", "init", path, "--name=1", "--data=synthetic:1", "--yes", *words)
    folder = DeviceFolder(path)
    device = folder.device(folder.consent(), OwnerData.open("synthetic:1", "1").load)
    keep_model(device, folder, content, trained=False)


@pytest.fixture
def content():
    return pack_model(rig.model("conv_gru"), Provenance(synthetic=True, private=False))


@pytest.mark.parametrize(
    "words, cause",
    [((), "plug-in 'conv_gru'"), (("--plugins=conv_gru", "--sensors=eda"), "sensor")],
)
def test_a_model_that_the_policy_forbids_is_never_built(
    tmp_path, content, monkeypatch, words, cause
):
    monkeypatch.setattr(Model, "initial", lambda *_: pytest.fail("The plug-in ran."))
    with pytest.raises(Refusal, match=cause):
        deliver(tmp_path / "d", content, *words)
    assert not DeviceFolder(tmp_path / "d").model.exists()


def test_a_model_with_a_listed_plug_in_is_kept_and_scored(tmp_path, content):
    deliver(tmp_path / "d", content, "--plugins=conv_gru")
    folder = DeviceFolder(tmp_path / "d")
    assert folder.model.read_bytes() == content and folder.scores.exists()
