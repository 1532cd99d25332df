"""Wall time and peak memory of `fedwear simulate`, with the secure sum and without.

    python benchmarks/default_run.py A_DeviceMotion_data.zip [FLAG ...]

Memory is the resident size of the command and its workers added up, so shared libraries count
once for each. The first run starts with an empty cache.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil


def measure(arguments, scratch):
    out = Path(scratch, str(time.monotonic_ns()))
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "fedwear", "simulate", "--out", out, "--data", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"FEDWEAR_CACHE": str(Path(scratch, "cache"))},
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
        time.sleep(0.2)
    assert process.returncode == 0, f"fedwear simulate exited with {process.returncode}"
    return time.perf_counter() - start, peak / 1e9


def main():
    plain = ["--set", "federation.secure_sum=false"]
    with TemporaryDirectory() as scratch:
        seconds = {}
        for name, flags in ("first run", []), ("default", []), ("no secure sum", plain):
            seconds[name], peak = measure([*sys.argv[1:], *flags], scratch)
            print(f"{name:14} {seconds[name]:6.1f} s  {peak:.2f} GB", flush=True)
    print(f"The secure sum adds {seconds['default'] / seconds['no secure sum'] - 1:.1%}.")


if __name__ == "__main__":
    main()
