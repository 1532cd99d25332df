"""A bundle against its targets.

    python benchmarks/edge.py model RUN DATA    int8 on RUN's test subjects; size; latency; start
    python benchmarks/edge.py serve BUNDLE      100 streams in real time, beside faulty ones
    python benchmarks/edge.py page BUNDLE RECORDING... [--shots DIR]    Chromium against Python
    python benchmarks/edge.py install BUNDLE    the install without torch, from the package index

RUN may hold folds, whose test subjects are then pooled.
"""

import argparse
import asyncio
import subprocess
import sys
import time
import venv
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import psutil
import torch

import fedwear
from fedwear.export.bundling import export
from fedwear_client.edge import fedwear_pb2 as wire
from fedwear_client.edge.answers import batches
from fedwear_client.edge.bundle import Bundle
from fedwear_client.edge.predictions import leading_target
from fedwear_client.edge.service import SERVICE
from fedwear_client.edge.torch_predictor import TorchPredictor
from fedwear_client.recordings.single import prepare_recording
from fedwear_client.recordings.windows import UNLABELLED, Windows
from fedwear_common.learning.encoders import Encoder
from fedwear_common.signals.sensors import Preparation
from fedwear_common.targets.f1 import f1_scores
from fedwear_server.results.run_folder import Config, fold_folder
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.synthetic import Synthetic

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests" / "edge"))
from phone import Phone, chromium, hosting  # noqa: E402
from specimens import samples, write  # noqa: E402

FEDWEAR = [sys.executable, "-m", "fedwear"]
SYSTEMS = ("ios", "light"), ("android", "dark")


def weighted_f1(truth: np.ndarray, found: np.ndarray) -> float:
    size = max(truth.max(), found.max()) + 1
    counts = np.zeros((size + 1, size), int)
    np.add.at(counts, (truth, found), 1)
    return f1_scores(counts)[0]


def seconds_to_predict(command: list[str], bundle: Path, scratch: Path) -> float:
    sensors, taken = Bundle(bundle).contract.sensors, []
    recording = write(scratch / "minute.csv", sensors, *samples(sensors, 60))
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([*command, "predict", bundle, recording], check=True, capture_output=True)
        taken.append(time.perf_counter() - start)
    return float(np.median(taken))


@torch.no_grad()
def model(run: Path, data: str, scratch: Path) -> None:
    torch.set_num_threads(1)
    dataset, splits = open_dataset(data), Config.read(run).origin.splits
    truth, found = [], defaultdict(list)
    for index, split in enumerate(splits):
        folder, out = fold_folder(run, index) if len(splits) > 1 else run, scratch / str(index)
        manifest = export(folder, out)
        models = {
            "torch": TorchPredictor.load(folder),
            "float": Bundle(out),
        }
        if not any("int8" in name for name in manifest.withheld):
            models["int8"] = Bundle(out, "int8")
        contract, target = manifest.contract, leading_target(manifest.contract)
        for subject in split.test:
            prepared = dataset.load(subject, contract.preparation())
            windows = Windows.cut(prepared, target.window, target.hop)
            labels = windows.classes(target.name, target.classes)
            truth.append(labels[labels != UNLABELLED])
            for name, each in models.items():
                shares = [
                    each.answer(target.name, windows.rows(b)).values for b in batches(windows)
                ]
                found[name].append(np.concatenate(shares).argmax(1)[labels != UNLABELLED])

    # A different real window each time, since sorting one again and again is quicker.
    rows = windows.rows(np.arange(len(windows)))[:, None]
    paper = Encoder("paper", "raw", contract.sensors, contract.window, contract.rate).eval()
    jobs = {name: lambda w, each=each: each.answer(target.name, w) for name, each in models.items()}
    jobs["paper"] = lambda window: paper(torch.from_numpy(window))
    taken = {name: [] for name in jobs}
    for _ in range(5):
        for name, job in jobs.items():
            for window in rows:
                start = time.perf_counter()
                job(window)
                taken[name].append(time.perf_counter() - start)
    together = {}
    for name, each in models.items():
        start = time.perf_counter()
        for batch in batches(windows):
            each.answer(target.name, windows.rows(batch))
        together[name] = 1e6 * (time.perf_counter() - start) / len(windows)
    micro = {name: 1e6 * np.median(seconds) for name, seconds in taken.items()}

    truth, found = np.concatenate(truth), {n: np.concatenate(f) for n, f in found.items()}
    print(f"{len(truth)} windows of {sum(len(split.test) for split in splits)} unseen subjects")
    print(f"The paper's encoder in eager torch: {micro['paper']:.0f} µs a window")
    for name, called in found.items():
        check = manifest.graphs.get(f"{target.name}.{name}.onnx")
        print(
            f"{name:6} weighted F1 {weighted_f1(truth, called):.4f}, same as torch "
            f"{(called == found['torch']).mean():.2%}, {micro[name]:.0f} µs a window "
            f"({micro['paper'] / micro[name]:.1f} times as fast), "
            f"{together[name]:.0f} µs in batches"
            + (f", {check.bytes / 1000:.0f} KB" if check else "")
        )
    whole = seconds_to_predict(FEDWEAR, out, scratch)
    print(f"`fedwear predict` of one minute, start to finish: {whole:.2f} s")


async def _load(address: str, bundle: Bundle, server: psutil.Process, count: int, seconds: int):
    sensors = bundle.contract.sensors
    rows = Synthetic().load("1", Preparation(sensors=sensors, rate=50)).signal
    delays, memory, begun = [], [], time.perf_counter() + 1

    async def wearer(number: int) -> None:
        start = begun + number / count

        async def sent():  # Five samples a message.
            for first in range(0, 50 * seconds, 5):
                await asyncio.sleep(start + (first + 5) / 50 - time.perf_counter())
                at = np.arange(first, first + 5)
                message = wire.Samples(times=at / 50, values=rows[at % len(rows)].ravel())
                yield message.SerializeToString()

        async with grpc.aio.insecure_channel(
            address, [("grpc.use_local_subchannel_pool", 1)]
        ) as own:
            async for row in own.stream_stream(method, None, wire.Prediction.FromString)(sent()):
                delays.append((row.end, time.perf_counter() - start - row.end))

    async def trouble() -> None:
        async with grpc.aio.insecure_channel(address) as own:
            stalled = own.stream_stream(method)()
            await stalled.write(b"")
            while time.perf_counter() < begun + seconds:
                await own.stream_stream(method)(iter([b"\xff"])).code()
                memory.append(server.memory_info().rss / 1e6)
                await asyncio.sleep(1)

    method, before = f"/{SERVICE}/Predict", sum(server.cpu_times()[:2])
    await asyncio.gather(trouble(), *(wearer(number) for number in range(count)))
    cpu = (sum(server.cpu_times()[:2]) - before) / seconds
    steady = np.array([delay for end, delay in delays if end > 6])
    print(f"{count} streams at 50 Hz for {seconds} s: {len(delays) / count:g} predictions each")
    middle, high, most = np.quantile(steady, [0.5, 0.99, 1])
    print(f"After a window's end: median {middle:.2f} s, 99% {high:.2f} s, most {most:.2f} s")
    marks = ", ".join(f"{memory[len(memory) * n // 4 - 1]:.1f}" for n in range(1, 5))
    print(f"Server: {cpu:.0%} of a core; MB after each quarter: {marks}")


def serve(bundle: Path, streams: int, seconds: int) -> None:
    command = [*FEDWEAR, "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stderr.readline().split()[-1]
            asyncio.run(
                _load(address, Bundle(bundle), psutil.Process(server.pid), streams, seconds)
            )
        finally:
            server.terminate()


def page(bundle: Path, recordings: list[Path], shots: Path | None, scratch: Path) -> None:
    """Python reads each recording as it is. The page gets it sample for sample, and then
    interpolated to 60 Hz with jitter, which also smooths it."""
    contract, rng = Bundle(bundle).contract, np.random.default_rng(0)
    name = leading_target(contract).name
    with chromium() as browser, hosting(bundle / "phone") as url:
        for altered, (system, scheme) in product((False, True), SYSTEMS):
            phone = Phone(browser, url, system, device_scale_factor=2, color_scheme=scheme)
            same, clock = [], 0.0
            for path in recordings:
                signal = prepare_recording(path, contract.preparation()).signal
                ticks = np.arange(len(signal)) / contract.rate
                if altered:
                    ticks = np.arange(0, len(signal) / contract.rate - 0.01, 1 / 60)
                    ticks[1:] += rng.uniform(-0.002, 0.002, len(ticks) - 1)
                at = ticks * contract.rate
                rows = np.column_stack([np.interp(at, np.arange(len(signal)), c) for c in signal.T])
                expected = fedwear.predict(bundle, path)[name]
                phone.page.evaluate("predictions.length = 0")
                phone.page.locator(f"#classes [value='{expected.mode()[0]}']").tap()
                phone.page.locator("#pause:enabled").wait_for()
                phone.replay(clock + ticks, rows)
                clock += ticks[-1] + 5
                if shots:
                    phone.predictions(len(expected) - 1)
                    phone.page.screenshot(path=shots / f"{system}.png")
                phone.page.tap("#start")
                shown = [row[name] for row in phone.predictions(len(expected) - 1)]
                same += [i < len(shown) and shown[i] == said for i, said in enumerate(expected)]
            check = [*FEDWEAR, "data", "check", phone.save(scratch)]
            status = subprocess.run(check, capture_output=True, check=False).returncode
            print(
                f"{system}, {'at 60 Hz' if altered else 'as recorded'}: "
                f"{np.mean(same):.1%} of {len(same)} windows as Python; "
                f"{len(phone.strays(url))} requests elsewhere; `data check` exits {status}"
            )


def install(bundle: Path, scratch: Path) -> None:
    venv.create(scratch / "light", with_pip=True)
    tools = scratch / "light" / "bin"
    for arguments in ["-r", ROOT / "requirements-edge.txt"], ["--no-deps", ROOT]:
        subprocess.run([tools / "pip", "install", "--quiet", *arguments], check=True)
    size = sum(path.lstat().st_size for path in tools.parent.rglob("*")) / 1e6
    whole = seconds_to_predict([tools / "fedwear"], bundle, scratch)
    print(f"{size:.0f} MB; `fedwear predict` of one minute, start to finish: {whole:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["model", "serve", "page", "install"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=100)
    parser.add_argument("--shots", type=Path)
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if given.job == "model":
            model(given.folder, *given.data, Path(scratch))
        elif given.job == "serve":
            serve(given.folder, given.streams, given.seconds)
        elif given.job == "page":
            page(given.folder, [Path(path) for path in given.data], given.shots, Path(scratch))
        else:
            install(given.folder, Path(scratch))


if __name__ == "__main__":
    main()
