"""Time and memory of each command and Python function, on a small input and on ten times as much.

    python benchmarks/interfaces.py [--rows NAME ...] [--keep FOLDER]

The inputs are generated CSV files whose rate, lengths and classes match no default. Each row runs
in a fresh process with an empty cache, so start-up counts. CPU seconds include the workers, and
memory is the peak of the largest process. `deployment.py` and `edge.py` time the other commands.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

RATE, BOUT_SECONDS = 37, 23
CLASSES = "cycling", "lying", "rowing", "running", "strolling"
# People in the study, and the minutes of each. One more person has as much as all of them.
SIZES = {"small": (6, 4.3), "large": (15, 17.2)}
PUBLIC = {"data.window": 3, "data.classes": ",".join(CLASSES), "privacy.insist": "true"}
PRIVATE = " ".join(f"--set {name}={value}" for name, value in PUBLIC.items())
STREAM = f"""
import numpy as np
live, rows = fedwear.stream("bundle"), np.load("person.npy")
for first in range(0, len(rows), {RATE}):
    live.push(rows[first : first + {RATE}, 0], rows[first : first + {RATE}, 1:])
live.close()
"""
# A command's words, or Python. Later rows use what `simulate`, `segment` and `export` leave.
COMMANDS = {
    "help": "--help",
    "data check": "data check study",
    "simulate": "simulate --data study --out run",
    "segment": f"simulate --data study --out private --epsilon 3 --unit segment {PRIVATE}",
    "budget plan": f"budget plan --data study --epsilon 3 --unit segment {PRIVATE}",
    "budget show": "budget show private --page privacy.html",
    "export": "export run --out bundle",
    "predict run": "predict run person.csv",
    "predict bundle": "predict bundle person.csv",
    "personalize": "personalize run person.csv --out personal",
    "sweep": "sweep --data study --out sweep --views noise,rotation --set pretrain.rounds=1",
    "audit": "audit",
}
FUNCTIONS = {
    "simulate()": f"fedwear.simulate('study', 'subject', epsilon=8, settings={PUBLIC})",
    "predict()": "fedwear.predict('run', 'person.csv')",
    "personalize()": "fedwear.personalize('run', 'person.csv', 'adapted')",
    "stream()": STREAM,
}
WITHOUT_INPUT = "help", "audit"


def generate(folder, people, minutes):
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    names = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]

    def write(path, minutes):
        count = round(minutes * 60 * RATE)
        times = ((np.arange(count) + rng.uniform(0, 0.3, count)) / RATE).round(4)
        doing = (times // BOUT_SECONDS).astype(int) % len(CLASSES)
        phase = (3 + 2 * doing) * times * rng.uniform(0.9, 1.1)
        motion = np.sin(phase[:, None] + rng.uniform(0, 6, 6)) * 0.1 * (1 + doing[:, None])
        signal = (motion + rng.normal([0, 0, -1, 0, 0, 0], 0.05, (count, 6))).round(4)
        labels = np.array(CLASSES)[doing], rng.integers(11, size=count)[(times // 97).astype(int)]
        table = pa.table([times, *signal.T, *labels], ["time", *names, "activity", "fatigue"])
        pa.csv.write_csv(table, path)
        return np.c_[times, signal]

    (folder / "study").mkdir(parents=True)
    for number in range(people):
        write(folder / "study" / f"p{number}.csv", minutes)
    np.save(folder / "person.npy", write(folder / "person.csv", people * minutes))


def measure(name, folder):
    """Seconds, CPU seconds and megabytes."""
    if name in COMMANDS:
        words = ["-m", "fedwear", *shlex.split(COMMANDS[name])]
    else:
        words = ["-c", f"import fedwear\n{FUNCTIONS[name]}"]
    with TemporaryDirectory(dir=folder) as cache, TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *words],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            # Without a PATH, export finds no npm, and no download is timed.
            env=os.environ | {"FEDWEAR_CACHE": cache, "PATH": ""},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        errors.seek(0)
        if status:
            sys.exit(f"{name} failed:\n{errors.read()}")
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def table(rows, scratch):
    # In another process, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        for size, shape in SIZES.items():
            pool.submit(generate, scratch / size, *shape).result()
    print(f"{'':15}" + "".join(f"{size:>24}" for size in SIZES))
    print(f"{'':15}" + f"{'s':>8}{'CPU s':>8}{'MB':>8}" * len(SIZES) + "  CPU growth")
    for name in rows:
        sizes = ["small"] if name in WITHOUT_INPUT else SIZES
        figures = [measure(name, scratch / size) for size in sizes]
        cells = "".join(f"{s:8.1f}{cpu:8.1f}{mb:8.0f}" for s, cpu, mb in figures)
        growth = f"{figures[1][1] / figures[0][1]:12.1f}" if len(figures) > 1 else ""
        print(f"{name:15}{cells}{growth}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    rows = [*COMMANDS, *FUNCTIONS]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows, metavar="NAME")
    parser.add_argument("--keep", type=Path, help="a new folder for the inputs and the runs")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        table(given.rows, (given.keep or Path(scratch)).resolve())


if __name__ == "__main__":
    main()
