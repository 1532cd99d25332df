"""Hands the work of a fedwear study to the peers, which live in an environment of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedwear_client.recordings.windows import Windows
from fedwear_common.settings.stored import settings_table
from fedwear_simulation.simulation import Simulation

PEERS = Path(__file__).resolve().parent / "peers"
_QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# PyTorch's tuning guide advises an allocator that keeps freed memory. This makes glibc's do so.
_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def environment(folder: Path) -> Path:
    """The Python of an environment with the peers, which is made if it is missing."""
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "--quiet", "-r", PEERS / "requirements.txt"]
        subprocess.run(install, check=True)
        (folder / "installed").touch()
    return folder.absolute() / "bin/python"


def hand_over(chosen, folder: Path):
    """Writes the study's settings and finished windows, so that a peer prepares nothing."""
    simulation = Simulation.plan(chosen, folder / "unused")
    design = simulation.studies[0].design
    contract, settings = design.spec.contract, design.settings
    target = next(iter(contract.targets), None)

    def examples(subject):
        prepared = simulation.dataset.load(subject, contract.preparation())
        windows = Windows.cut(prepared, contract.window, contract.hop)
        classes = (
            windows.classes(target.name, target.classes) if target else np.zeros(len(windows), int)
        )
        return windows.rows(np.arange(len(windows))), classes

    parts = {str(index): examples(subject) for index, subject in enumerate(design.split.train)}
    centre, spread = 0, 1
    if settings.model.scaling == "channel":
        everyone = np.concatenate([windows for windows, _ in parts.values()], dtype=float)
        centre, spread = everyone.mean((0, 1)), everyone.std((0, 1))
    if tested := [examples(subject) for subject in design.split.test]:
        parts["test"] = [np.concatenate(column) for column in zip(*tested, strict=True)]
    for name, (windows, classes) in parts.items():
        scaled = ((windows - centre) / spread).astype(np.float32).transpose(0, 2, 1).copy()
        np.savez(folder / name, windows=scaled, classes=classes)
    work = {
        "recipe": settings.recipe,
        "seed": settings.seed,
        "subjects": len(design.split.train),
        "classes": target.outputs if target else 0,
        "pretrain": settings_table(settings)["pretrain"],
        "finetune": settings_table(settings)["finetune"],
    }
    (folder / "work.json").write_text(json.dumps(work))


def run_peer(python: Path, peer: str, chosen):
    """What the peer reports, with the time at which it was `started`."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        hand_over(chosen, folder)
        # Without this file in the home folder, Ray asks cloud metadata addresses where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        variables = os.environ | _QUIET | _ALLOCATOR | {"HOME": name, "PYTHONPATH": str(PEERS)}
        started = time.time()
        command = [python, PEERS / f"stock_{peer}.py", folder]
        subprocess.run(command, check=True, env=variables, stdout=sys.stderr)
        return json.loads((folder / f"{peer}.json").read_text()) | {"started": started}
