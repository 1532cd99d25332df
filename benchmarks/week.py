"""Time and memory of `fedwear summarize` on a week of acceleration at 100 Hz.

    python benchmarks/week.py MODEL [--format cwa|csv] [--file RECORDING] [--days 7] [--scratch DIR]

Without --file it writes a recording that never lies still, so that the model answers every window.
A week of CSV needs about 5 GB of scratch space.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from preparation import write_csv, write_cwa


def measure(model: Path, recording: Path, scratch: Path) -> None:
    command = [sys.executable, "-m", "fedwear", "summarize", model, recording, "--timezone", "UTC"]
    outputs = ["--out", scratch / "days.csv", "--page", scratch / "days.html"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, *outputs], env=os.environ | {"FEDWEAR_CACHE": str(scratch)}
    )
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{recording}: `fedwear summarize` failed.")
    print(
        f"{recording.name} ({recording.stat().st_size / 1e6:.0f} MB): "
        f"{time.perf_counter() - start:.1f} s, {used.ru_utime + used.ru_stime:.1f} CPU-s, "
        f"{used.ru_maxrss / 1024:.0f} MB at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="A bundle or a run, for acceleration alone.")
    parser.add_argument("--format", choices=("cwa", "csv"), default="cwa")
    parser.add_argument("--file", type=Path)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--scratch", type=Path)
    given = parser.parse_args()
    with TemporaryDirectory(dir=given.scratch) as folder:
        recording = given.file or Path(folder, f"week.{given.format}")
        if not given.file and given.format == "cwa":
            write_cwa(recording, given.days)
        elif not given.file:
            write_csv(recording, given.days, "seconds")
        measure(given.model, recording, Path(folder))


if __name__ == "__main__":
    main()
