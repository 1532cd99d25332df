"""`fedwear serve`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedwear.cli.reading import Int8


def serve(
    bundle: Annotated[Path, Argument(help="A folder that `fedwear export` made.")],
    host: Annotated[str, Option(help="Beyond loopback, it needs TLS and a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 50051,
    certificate: Annotated[Path | None, Option(metavar="PEM", help="For TLS.")] = None,
    key: Annotated[Path | None, Option(metavar="PEM", help="The certificate's key.")] = None,
    token_file: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Holds the token that clients send.")
    ] = None,
    max_streams: Annotated[int, Option(min=1, help="More are refused.")] = 256,
    idle_seconds: Annotated[
        float,
        Option(min=0.1, max=86_400, help="A stream without a new sample for this long is closed."),
    ] = 60,
    int8: Int8 = False,
) -> None:
    """Serve live predictions over gRPC."""
    import asyncio
    import signal

    from fedwear_client.edge.bundle import Bundle
    from fedwear_client.edge.service import Endpoint, StreamLimits, serving

    token = token_file.read_text("ascii", "replace").strip() if token_file else None
    endpoint = Endpoint(host, port, certificate, key, token)
    model = Bundle(bundle, "int8" if int8 else "float")

    async def until_stopped() -> None:
        stopped = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with serving(model, endpoint, StreamLimits(max_streams, idle_seconds)) as address:
            note = ", a model of synthetic data," if model.synthetic else ""
            print(f"Serving {bundle}{note} on {address}", file=sys.stderr, flush=True)
            await stopped.wait()

    asyncio.run(until_stopped())
