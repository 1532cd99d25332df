"""A bundle: `bundle.json`, and the ONNX files that it lists."""

from hashlib import sha256
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime

from fedwear_client.edge.answers import Array
from fedwear_common.errors import InputError
from fedwear_common.learning.spec import Contract
from fedwear_common.record import Record
from fedwear_common.settings import TaskName

MANIFEST_FILE, INPUT = "bundle.json", "window"
Precision = Literal["float", "int8"]


def graph_file(task: TaskName, precision: Precision) -> str:
    return f"{task}.{precision}.onnx"


class Check(Record):
    """A graph beside torch, on synthetic windows that calibration did not see.

    Attributes:
        agreement: The share of windows with the same activity; 1 for fatigue.
        error: The mean difference: the probability that moved, or fatigue over its range.
        microseconds: For one window, on one core of the exporting machine.
    """

    agreement: float
    error: float
    microseconds: float
    bytes: int
    sha256: str


class Manifest(Record):
    """`withheld` says why each part that a bundle usually has is missing."""

    format: Literal[1] = 1
    synthetic: bool
    contract: Contract
    channels: dict[str, str]
    graphs: dict[str, Check]
    withheld: dict[str, str] = {}


class Session:
    """One graph. It takes one window at a time, so no answer depends on how they are batched."""

    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.enable_mem_reuse = False  # With tensors this small it costs more than it saves.
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, windows: Array) -> Array:
        return np.concatenate([self._session.run(None, {INPUT: w[None]})[0] for w in windows])


class Bundle:
    """A `Predictor`."""

    def __init__(self, folder: str | Path, precision: Precision = "float") -> None:
        self._folder = Path(folder)
        path = self._folder / MANIFEST_FILE
        if not path.is_file():
            raise InputError(
                f"{folder}: it is no bundle. Name a folder that `fedwear export` made."
            )
        try:
            self.manifest = Manifest.model_validate_json(path.read_bytes())
        except ValueError as error:
            raise InputError(
                f"{path}: it is damaged, or from a newer fedwear. Export again, or upgrade fedwear."
            ) from error
        self.contract, self.synthetic = self.manifest.contract, self.manifest.synthetic
        self._sessions = {t: self._load(graph_file(t, precision)) for t in self.contract.tasks}

    def answer(self, task: TaskName, windows: Array) -> Array:
        return self._sessions[task](windows)

    def _load(self, name: str) -> Session:
        path = self._folder / name
        if name not in self.manifest.graphs:
            why = self.manifest.withheld.get(name, "it is not listed")
            raise InputError(f"{path}: the bundle does not offer it, as {why}. Leave out --int8.")
        content = path.read_bytes() if path.is_file() else b""
        if sha256(content).hexdigest() != self.manifest.graphs[name].sha256:
            raise InputError(f"{path}: it is missing or damaged. Copy the whole bundle again.")
        return Session(content)
