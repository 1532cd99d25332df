"""What fedwear_common.flower.internals assumes of Flower. test_live.py runs all of it for real."""

import re
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.server.superlink.fleet.vce import vce_api
from flwr.superlink.routers.fleet.router import router

from deployment.rig import authority
from fedwear_common.flower import internals

ROOT = Path(__file__).parents[2]


def test_the_internals_were_checked_against_this_flower():
    assert version("flwr").startswith("1.42.")


def test_the_proxy_passes_calls_that_exist_and_none_that_fetches_code():
    served = {route.path.removeprefix(internals.FLEET_PATH) for route in router.routes}
    withheld = {"get-fab", "get-run", "register-node", "unregister-node"}
    assert served == {*internals.FLEET_CALLS} | withheld


@pytest.mark.parametrize(
    "headers",
    [
        {"content-length": str(internals.LARGEST_MESSAGE + 1)},
        {"content-length": "9", "transfer-encoding": "chunked"},
        {"content-length": "9", "content-encoding": "gzip"},
        {},
    ],
)
def test_a_device_reads_no_answer_that_could_be_too_large(headers):
    def body():
        pytest.fail("it was read")
        yield

    def answer(_):
        response = httpx.Response(200, content=body())
        response.headers = httpx.Headers(headers)
        return response

    key = ec.generate_private_key(ec.SECP256R1())
    with closing(internals.SuperNode("127.0.0.1:1", authority(), key)) as node:
        node._client._client._transport, node._client._client._mounts = (
            httpx.MockTransport(answer),
            {},
        )
        with pytest.raises(internals.Unreachable, match="over 32 MB"):
            node.receive()


def test_the_simulation_runtime_can_be_made_to_look_for_messages_sooner(monkeypatch):
    monkeypatch.setattr(vce_api, "add_messages_to_queue", vce_api.add_messages_to_queue)
    assert "add_messages_to_queue" in vce_api.run_api.__code__.co_names
    internals.hasten_simulation()
    state, pauses = SimpleNamespace(get_message_ins=lambda **_: []), []
    stop = SimpleNamespace(is_set=lambda: bool(pauses), wait=pauses.append)
    vce_api.add_messages_to_queue(state, None, {7: 0, 8: 1}, stop)
    assert pauses == [0.004]


def test_no_other_module_goes_beyond_flowers_public_api():
    public = {"flwr.app", "flwr.clientapp", "flwr.serverapp"}
    for package in ("common", "client", "server", "simulation", "fedwear"):
        for file in (ROOT / package).rglob("*.py"):
            used = set(re.findall(r"(?m)^\s*(?:from|import) (flwr[\w.]*)", file.read_text()))
            assert used <= public or file.samefile(internals.__file__), file
