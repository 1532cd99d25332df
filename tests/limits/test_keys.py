"""Keys and certificates, which the stored fixtures leave out, damaged in each way."""

import os

import pytest

from deployment.rig import Site
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.errors import InputError

DAMAGE = {
    "missing": os.unlink,
    "cut short": lambda path: os.truncate(path, 20),
    "ten gigabytes": lambda path: os.truncate(path, 10 << 30),
}
READERS = [
    *((name, "up") for name in ("authority.crt", "server.crt", "server.key", "serverapp.key")),
    ("authority.crt", "status"),
    ("authority.crt", "run"),
    ("serverapp.key", "run"),
]


@pytest.fixture(params=DAMAGE)
def damage(request, tmp_path):
    Site(tmp_path).add("1")
    return lambda name: DAMAGE[request.param](tmp_path / name)


@pytest.mark.parametrize(("name", "command"), READERS)
def test_a_servers_damaged_key_is_refused_by_name(name, command, damage, refusal):
    damage(f"server/{name}")
    assert f"server/{name}: " in refusal(f"server {command} server")


@pytest.mark.parametrize("name", ["node.key", "identity.key"])
def test_a_devices_damaged_key_is_refused_by_name(name, damage, tmp_path):
    damage(f"1/{name}")
    with pytest.raises(InputError, match=f"{name}: "):
        DeviceFolder(tmp_path / "1").keys()
