"""Time and memory of `fedwear summarize` on a week of acceleration at 100 Hz.

    python benchmarks/week.py MODEL [--file RECORDING] [--days 7] [--scratch DIR]

Without --file it writes a recording as CSV and as Parquet. That one never lies still, so the model
answers every window. A week needs about 6 GB of scratch space.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.csv
import pyarrow.parquet

from preparation import write


def to_parquet(path: Path) -> Path:
    reader, out = pyarrow.csv.open_csv(path), path.with_suffix(".parquet")
    with pyarrow.parquet.ParquetWriter(out, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    return out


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
    parser.add_argument("--file", type=Path)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--scratch", type=Path)
    given = parser.parse_args()
    with TemporaryDirectory(dir=given.scratch) as folder:
        recordings = [given.file]
        if not given.file:
            write(text := Path(folder, "week.csv"), given.days, "seconds")
            recordings = [text, to_parquet(text)]
        for recording in recordings:
            measure(given.model, recording, Path(folder))


if __name__ == "__main__":
    main()
