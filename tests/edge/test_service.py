import asyncio
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

import fedwear
from doc_lines import ROOT, line, running, shell
from edge.specimens import DISPLAY, MOTION, POSTURE, assert_same, samples, write
from fedwear_client.edge import fedwear_pb2 as wire
from fedwear_client.edge.bundle import Bundle
from fedwear_client.edge.service import MAX_MESSAGE_BYTES, SERVICE, Endpoint, StreamLimits, serving
from fedwear_common.errors import InputError

PLAIN_FIELDS = "start", "end", "activity", "confidence", "status"
TOKEN = "0123456789abcdef"
TIMES, ROWS = samples(MOTION, 20, 60, 0.5)
LOOPBACK = Endpoint("127.0.0.1", 0)


@pytest.fixture(scope="module")
def expected(bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "r.csv"
    return fedwear.predict(bundle, write(path, MOTION, TIMES, ROWS))


@asynccontextmanager
async def connected(bundle, streams=256, idle=60):
    async with (
        serving(Bundle(bundle), LOOPBACK, StreamLimits(streams, idle)) as address,
        grpc.aio.insecure_channel(address) as channel,
    ):
        yield channel.stream_stream(f"/{SERVICE}/Predict", None, wire.Prediction.FromString)


def messages(size=60, times=TIMES, rows=ROWS):
    for first in range(0, len(times), size):
        part = slice(first, first + size)
        yield wire.Samples(times=times[part], values=rows[part].ravel()).SerializeToString()


def columns_of(message):
    answers, row = message.answers, {name: getattr(message, name) for name in PLAIN_FIELDS}
    assert (answers["activity"].label, answers["fatigue"].value) == (
        row["activity"],
        message.fatigue,
    )
    posture = answers.get(POSTURE.name)
    return row | {
        "fatigue": message.fatigue if message.HasField("fatigue") else np.nan,
        POSTURE.name: posture.label if posture else "",
        f"{POSTURE.name}_confidence": posture.confidence if posture else np.nan,
    }


async def table(call):
    return [columns_of(message) async for message in call]


def test_the_generated_code_is_that_of_the_proto(tmp_path):
    generated = sorted(Path(wire.__file__).parent.glob("fedwear_pb2.py*"))
    (copy := tmp_path / generated[0].parent.relative_to(ROOT)).mkdir(parents=True)
    shutil.copy(generated[0].with_name("fedwear.proto"), copy)
    shell(line("edge", "python -m grpc_tools"), tmp_path)
    assert [(copy / file.name).read_text() for file in generated] == [
        file.read_text() for file in generated
    ]


def test_a_hundred_streams_each_get_the_rows_of_predict(bundle, expected):
    async def main():
        async with connected(bundle) as predict:
            return await asyncio.gather(*(table(predict(messages(90 + n))) for n in range(100)))

    first, *others = asyncio.run(main())
    assert_same(first, expected)
    assert {repr(other) for other in others} == {repr(first)}


def test_malformed_and_stalled_streams_harm_no_other(bundle, expected):
    faults = {
        b"\xff\xff\xff": StatusCode.INVALID_ARGUMENT,
        wire.Samples(times=[1], values=[1, 2]).SerializeToString(): StatusCode.INVALID_ARGUMENT,
        wire.Samples(lateness=np.nan).SerializeToString(): StatusCode.INVALID_ARGUMENT,
        next(messages(9999, rows=ROWS * 9.81)): StatusCode.INVALID_ARGUMENT,
        bytes(MAX_MESSAGE_BYTES + 1): StatusCode.RESOURCE_EXHAUSTED,
    }

    async def main():
        async with connected(bundle) as predict:
            good, stalled, dropped = predict(), predict(), predict()
            first, *rest = messages(700)
            for call in good, stalled, dropped:
                await call.write(first)
            early = await good.read()  # It comes while the stream is still open.
            dropped.cancel()
            for message, code in faults.items():
                assert await predict(iter([message])).code() == code
            for message in rest:
                await good.write(message)
            await good.done_writing()
            assert early.activity == expected.activity[0]
            assert (await good.read()).start == expected.start[1] and not stalled.done()
            stalled.cancel()
            return await table(predict(messages()))

    assert_same(asyncio.run(main()), expected)


def test_a_full_server_refuses_until_a_stalled_stream_is_closed(bundle):
    async def main():
        async with connected(bundle, streams=1, idle=1.5) as predict:
            stalled = predict()
            await stalled.write(next(messages(700)))
            await stalled.read()
            assert await predict(iter([])).code() == StatusCode.RESOURCE_EXHAUSTED
            while await stalled.read() is not grpc.aio.EOF:
                pass

    with pytest.raises(grpc.aio.AioRpcError, match=r"stalled for 1\.5 s"):
        asyncio.run(main())


@pytest.mark.parametrize(
    "nothing",
    [
        lambda _: wire.Samples(),
        lambda _: wire.Samples(times=[1], values=ROWS[0]),
        lambda count: wire.Samples(times=[count], values=[np.nan] * 6),
    ],
    ids=["empty", "repeated", "valueless"],
)
def test_messages_without_new_samples_do_not_keep_a_slot(bundle, nothing):
    async def chatter():
        for count in range(600):
            yield nothing(count).SerializeToString()
            await asyncio.sleep(0.02)

    async def main():
        async with connected(bundle, streams=1, idle=0.3) as predict:
            return await predict(chatter()).code()

    assert asyncio.run(main()) == StatusCode.DEADLINE_EXCEEDED


@pytest.fixture
def tls(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    shell(line("edge", "openssl req").replace("192.168.1.20", "127.0.0.1"), tmp_path)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


def test_the_manuals_token_and_certificate_admit_a_client(bundle, tls, tmp_path):
    (tmp_path / "bundle").symlink_to(bundle)
    shell(line("edge", "(umask"), tmp_path)
    serve = line("edge", "fedwear serve bundle --host").replace("0.0.0.0", "127.0.0.1 --port 0")
    trust = grpc.ssl_channel_credentials(tls[0].read_bytes())
    shown = [("authorization", f"Bearer {(tmp_path / 'token').read_text().strip()}")]
    with (
        running(serve, tmp_path) as server,
        grpc.secure_channel(server.stdout.readline().split()[-1], trust) as channel,
    ):
        describe = channel.unary_unary(f"/{SERVICE}/Describe", None, wire.Description.FromString)
        assert describe(b"", metadata=shown).rate == 50
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("token", "key.pem")} == {0o600}


def test_over_tls_only_the_token_gets_more_than_the_health_check(bundle, tls):
    async def main():
        trust = grpc.ssl_channel_credentials(tls[0].read_bytes())
        endpoint = Endpoint("127.0.0.1", 0, *tls, TOKEN)
        async with (
            serving(Bundle(bundle), endpoint, StreamLimits(9, 60)) as address,
            grpc.aio.secure_channel(address, trust) as channel,
        ):
            describe = channel.unary_unary(
                f"/{SERVICE}/Describe", None, wire.Description.FromString
            )
            predict = channel.stream_stream(f"/{SERVICE}/Predict")
            for shown in [], [("authorization", f"Bearer {TOKEN}0")]:
                assert await describe(b"", metadata=shown).code() == StatusCode.UNAUTHENTICATED
                assert await predict(iter([]), metadata=shown).code() == StatusCode.UNAUTHENTICATED
            request = health_pb2.HealthCheckRequest(service=SERVICE)
            health = await health_pb2_grpc.HealthStub(channel).Check(request)
            assert health.status == health.SERVING
            return await describe(b"", metadata=[("authorization", f"Bearer {TOKEN}")])

    found = asyncio.run(main())
    assert (found.channels[3].name, found.channels[3].unit) == ("gyro_x", "rad/s")
    assert (found.window_seconds, found.hop_seconds, found.fatigue_window_seconds) == (4, 2, 12)
    activity, fatigue, posture = found.targets
    assert found.classes == activity.classes and activity.display_names == list(DISPLAY)
    assert not fatigue.classes and (posture.name, posture.hop_seconds) == (POSTURE.name, 3)


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        (("0.0.0.0", 0), "other machines"),
        (("::", 0, None, None, TOKEN), "other machines"),
        (("0.0.0.0", 0, Path("c"), Path("k")), "other machines"),
        (("0.0.0.0", 0, Path("c"), Path("k"), "short"), "16 or more"),
        (("127.0.0.1", 0, None, None, ""), "16 or more"),
        (("127.0.0.1", 0, Path("c")), "both"),
        (("a name", 0), "IP address"),
    ],
)
def test_an_unsafe_endpoint_is_refused_before_it_opens(endpoint, message):
    with pytest.raises(InputError, match=message):
        Endpoint(*endpoint)


def test_a_taken_port_and_a_wrong_key_are_named(bundle, tls):
    async def main():
        model, limits = Bundle(bundle), StreamLimits(1, 60)
        async with serving(model, LOOPBACK, limits) as address:
            taken = Endpoint("127.0.0.1", int(address.split(":")[1]))
            for endpoint, message in (
                (taken, "in use"),
                (Endpoint("127.0.0.1", 0, *tls[::-1]), "its key"),
            ):
                with pytest.raises(InputError, match=message):
                    async with serving(model, endpoint, limits):
                        pass

    asyncio.run(main())
