"""Every use of Flower beyond its public API. tests/common/test_flower_internals.py pins each."""

from contextlib import closing
from datetime import datetime

from flwr.proto.control_pb2 import ListRunsRequest
from flwr.supercore.control import ControlHttpClient


def local_superlink_port() -> int:
    """Where `flwr run` keeps the SuperLink that it starts by itself."""
    from flwr.cli.constant import LOCAL_SUPERLINK_HTTP_API_PORT

    return int(LOCAL_SUPERLINK_HTTP_API_PORT)


def submission_times(port: int) -> dict[int, float]:
    """When each recent run reached the SuperLink on this loopback port."""
    with closing(ControlHttpClient(f"http://127.0.0.1:{port}")) as control:
        runs = control.ListRuns(ListRunsRequest(limit=100)).run_dict
    return {key: datetime.fromisoformat(run.pending_at).timestamp() for key, run in runs.items()}
