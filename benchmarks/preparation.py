"""Time and memory to prepare a long accelerometer recording, against only reading it.

    python benchmarks/preparation.py [--days 7] [--format seconds|iso|cwa] [--scratch DIR]

A CSV file, with times in seconds or ISO 8601, is set against `pandas.read_csv`, and an Axivity
file against `actfast.read`. Each measurement runs in a fresh process. A week of CSV needs about
5 GB of scratch space.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

RATE = 100
HOUR = 3600 * RATE
START_MS = 1_700_000_000_000
TRUE_RATE = 98.8  # A real AX3's clock is this far off, so no sample falls on the study's.


def write_csv(path: Path, days: float, times: str) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    total = round(days * 24 * HOUR)
    options = pa.csv.WriteOptions(include_header=False)
    with path.open("wb") as file:
        file.write(b"timestamp,acc_x,acc_y,acc_z\n")
        for first in range(0, total, HOUR):
            ms = START_MS + np.arange(first, min(first + HOUR, total)) * (1000 // RATE)
            stamps = ms / 1000 if times == "seconds" else ms.astype("datetime64[ms]")
            axes = (random.normal(0, 0.2, (3, len(ms))) + np.c_[[0, 0, -1]]).round(4)
            pa.csv.write_csv(pa.table([stamps, *axes], names=list("txyz")), file, options)


def write_cwa(path: Path, days: float) -> None:
    import numpy as np

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from device_files import CWA_HEADER, cwa_blocks

    hour = np.random.default_rng(0).normal((0, 0, -1), 0.2, (HOUR, 3))
    with path.open("wb") as file:
        file.write(CWA_HEADER)
        for done in range(round(days * 24)):
            file.write(cwa_blocks(hour, START_MS / 1000 + done * HOUR / TRUE_RATE, TRUE_RATE))


def measure(job: str, path: Path) -> dict[str, float]:
    """Imports are left out of the time and kept in the memory."""
    import actfast
    import pandas as pd

    from fedwear_common.signals.sensors import Preparation
    from fedwear_simulation.datasets.folder import Folder

    wall, cpu = time.perf_counter(), time.process_time()
    if job == "library":
        (actfast.read if path.suffix == ".cwa" else pd.read_csv)(path)
    else:
        Folder(path.parent).load(path.stem, Preparation(sensors=("acc",), rate=50))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "megabytes": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    }


def in_fresh_process(job: str, path: Path) -> dict[str, float]:
    command = [sys.executable, __file__, "--measure", job, str(path)]
    environment = os.environ | {"FEDWEAR_CACHE": str(path.parent / ".cache")}
    result: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--format", "--times", choices=("seconds", "iso", "cwa"), default="seconds")
    parser.add_argument("--scratch", type=Path, help="a folder on disk, not in memory")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure[0], Path(arguments.measure[1]))))
        return
    results = {}
    print(f"{'days':>6} {'job':<8} {'wall s':>8} {'CPU s':>8} {'peak MB':>8}")
    for days in (arguments.days / 10, arguments.days):
        with TemporaryDirectory(dir=arguments.scratch) as scratch:
            if arguments.format == "cwa":
                write_cwa(path := Path(scratch, "s1.cwa"), days)
            else:
                write_csv(path := Path(scratch, "s1.csv"), days, arguments.format)
            for job in ("library", "prepare", "cached"):
                got = results[days, job] = in_fresh_process(job, path)
                print(
                    f"{days:6g} {job:<8} {got['wall']:8.2f} {got['cpu']:8.2f} "
                    f"{got['megabytes']:8.0f}"
                )
    library = "actfast.read" if arguments.format == "cwa" else "pandas.read_csv"
    for clock in ("wall", "cpu"):
        whole = results[days, "prepare"][clock]
        print(
            f"{clock}: {whole / results[days, 'library'][clock]:.2f} times {library}, "
            f"{whole / results[days / 10, 'prepare'][clock]:.1f} times a tenth of the data"
        )


if __name__ == "__main__":
    main()
