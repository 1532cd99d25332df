"""A secure pretraining round on three devices, beside the same round under stock Flower's SecAgg+.

    python benchmarks/deployment.py [DATA]      DATA: the MotionSense zip, or synthetic (default)

Both run on loopback. fedwear has TLS, node authentication and nginx; the stock side has none.
A device's memory is the peak over all its processes: resident, and that shared with no other.
"""

import csv
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil

HERE = Path(__file__).resolve().parent
sys.path[0] = str(HERE.parent / "tests")
os.environ.update(
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)

from deployment.rig import Site, succeed, until  # noqa: E402
from fedwear_server.aggregation.federation import Federation  # noqa: E402
from ports import free_port  # noqa: E402

NAMES, ROUNDS = "234", 6


@contextmanager
def peak_megabytes(nodes: Iterable[subprocess.Popen[bytes]]) -> Iterator[list[float]]:
    roots, peaks, done = [psutil.Process(node.pid) for node in nodes], [0.0, 0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            for root in roots:
                with suppress(psutil.Error):
                    uses = [p.memory_full_info() for p in (root, *root.children(recursive=True))]
                    now = sum(use.rss for use in uses) / 1e6, sum(use.uss for use in uses) / 1e6
                    peaks[:] = map(max, peaks, now)

    threading.Thread(target=watch, daemon=True).start()
    yield peaks
    done.set()


def with_fedwear(site: Site, data: str) -> tuple[float, list[float]]:
    for name in NAMES:
        site.add(name, "--allow-no-dp", data=data)
    site.approve(*NAMES)
    site.up("server", *NAMES)
    until(lambda: site.connected(*NAMES))
    settings = ["data.window=8", "data.tasks=none", f"pretrain.rounds={ROUNDS}"]
    study = site.study("run", "--test-subjects=none", *(f"--set={each}" for each in settings))
    with (
        peak_megabytes(site.processes[name] for name in NAMES) as memory,
        patch.object(Federation, "sum", autospec=True, side_effect=Federation.sum) as sums,
    ):
        succeed(*study)
    instruction = sums.call_args.args[1]
    (site.root / "instruction").write_bytes(instruction.pack())
    (site.root / "weights").write_bytes(instruction.weights)
    rows = list(csv.DictReader((site.root / "run/history.csv").read_text().splitlines()))
    ends = [float(row["seconds"]) for row in rows[-ROUNDS - 1 :]]
    return median(end - start for start, end in pairwise(ends)), memory


def with_stock_flower(site: Site, data: str) -> tuple[float, list[float]]:
    address, home = f"127.0.0.1:{(port := free_port())}", site.root / "flwr"
    home.mkdir()
    connection = f'[superlink.stock]\naddress = "{address}"\ninsecure = true'
    (home / "config.toml").write_text(f'[superlink]\ndefault = "stock"\n{connection}')

    def start(name: str, program: str, port: int, *flags: str) -> subprocess.Popen[bytes]:
        site.processes[name] = subprocess.Popen(
            [program, "--insecure", "--host=127.0.0.1", f"--port={port}", *flags],
            env=os.environ
            | {"FLWR_HOME": str(home / name), "FEDWEAR_CACHE": str(site.root / name / "cache")},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        return site.processes[name]

    superlink = psutil.Process(start("server", "flower-superlink", port).pid)
    until(lambda: any(link.status == "LISTEN" for link in superlink.net_connections()))
    flags = {name: (f"--superlink={address}", f"--node-config=name={name}") for name in NAMES}
    nodes = [start(name, "flower-supernode", free_port(), *flags[name]) for name in NAMES]
    config = f"data='{data}' instruction='{site.root}/instruction' weights='{site.root}/weights'"
    with peak_megabytes(nodes) as memory:
        output = subprocess.check_output(
            ["flwr", "run", HERE / "stock_secagg", "--stream", "--run-config", config],
            env=os.environ | {"FLWR_HOME": str(home)},
            text=True,
        )
    assert "contributors 3" in output, output
    return float(re.findall(r"round seconds (\S+)", output)[0]), memory


def main(data: str = "synthetic") -> None:
    data = str(Path(data).resolve()) if Path(data).exists() else data
    with TemporaryDirectory() as root:
        with closing(Site(Path(root))) as site:
            ours = with_fedwear(site, data)
        with closing(site):
            stock = with_stock_flower(site, data)
    print(f"{'':16}{'round, s':>10}{'resident, MB':>14}{'unshared, MB':>14}")
    for name, (seconds, (resident, unshared)) in (("fedwear", ours), ("stock SecAgg+", stock)):
        print(f"{name:16}{seconds:10.2f}{resident:14.0f}{unshared:14.0f}")
    print(f"fedwear's round takes {ours[0] / stock[0]:.3f} of the time.")


if __name__ == "__main__":
    main(*sys.argv[1:])
