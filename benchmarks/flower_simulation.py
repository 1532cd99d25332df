"""The wall time of `flwr run simulation` beside that of `fedwear simulate`, on the same study.

    python benchmarks/flower_simulation.py DATA [section.key=value ...]

Flower starts from a fresh home, so its time includes starting the SuperLink and Ray. Both runs
find the prepared recordings in the cache.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from safetensors.numpy import load_file

APP = Path(__file__).resolve().parents[1] / "simulation"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def timed(*command: str | Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - began


def stop_superlink(port: int) -> None:
    for link in psutil.net_connections("tcp"):
        if link.status == "LISTEN" and link.laddr.port == port:
            superlink = psutil.Process(link.pid)
            for process in [superlink, *superlink.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def main(data: str, *overrides: str) -> None:
    with TemporaryDirectory() as name:
        home, port = Path(name), free_port()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            HOME=name,
            FLWR_HOME=str(home / "flwr"),
            FLWR_LOCAL_SUPERLINK_HTTP_API_PORT=str(port),
            FLWR_LOCAL_CONTROL_API_PORT=str(free_port()),
            FLWR_TELEMETRY_ENABLED="0",
            FLWR_DISABLE_UPDATE_CHECK="1",
            RAY_USAGE_STATS_ENABLED="0",
            FEDWEAR_CACHE=str(home / "cache"),
        )
        simulate = ["fedwear", "simulate", "--data", data, *(f"--set={o}" for o in overrides)]
        no_rounds = ["--set=pretrain.rounds=0", "--set=finetune.rounds=0"]
        timed(*simulate, *no_rounds, "--out", home / "warm")
        plain = timed(*simulate, "--out", home / "plain")
        config = f"data='{data}' out='{home / 'flower'}' set='{' '.join(overrides)}'"
        try:
            flower = timed("flwr", "run", APP, "--stream", "--run-config", config)
        finally:
            stop_superlink(port)
        ours, theirs = (load_file(home / run / "model.safetensors") for run in ("plain", "flower"))
    print(f"fedwear simulate     {plain:6.1f} s")
    print(f"flwr run simulation  {flower:6.1f} s   {flower / plain:.2f} times as long")
    print(f"same model           {all((ours[name] == theirs[name]).all() for name in ours)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
