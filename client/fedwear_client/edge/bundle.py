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
from fedwear_common.settings.schema import TaskName
from fedwear_common.signals.sensors import channel_count
from fedwear_common.stored import MIB, reading

MANIFEST_FILE, INPUT = "bundle.json", "window"
Precision = Literal["float", "int8"]
_LARGEST_GRAPH = 256 * MIB
_REMEDY = "Copy the whole bundle again, export again, or upgrade fedwear."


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

    @property
    def shapes(self) -> tuple[list[int], list[int]]:
        """Of a window, and of its answer."""
        return self._session.get_inputs()[0].shape, self._session.get_outputs()[0].shape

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
        with reading(path, MIB, _REMEDY):
            self.manifest = Manifest.model_validate_json(path.read_bytes())
            if not self.manifest.contract.tasks:
                raise ValueError("it describes no answers")
        self.contract, self.synthetic = self.manifest.contract, self.manifest.synthetic
        self._sessions = {t: self._load(t, precision) for t in self.contract.tasks}

    def answer(self, task: TaskName, windows: Array) -> Array:
        return self._sessions[task](windows)

    def _load(self, task: TaskName, precision: Precision) -> Session:
        path, contract = self._folder / graph_file(task, precision), self.contract
        if path.name not in self.manifest.graphs:
            why = self.manifest.withheld.get(path.name, "it is not listed")
            remedy = "Leave out --int8." if precision == "int8" else _REMEDY
            raise InputError(f"{path}: the bundle does not offer it, as {why}. {remedy}")
        # onnxruntime's errors have no narrower base in common.
        with reading(path, _LARGEST_GRAPH, _REMEDY, Exception):
            content = path.read_bytes()
            if sha256(content).hexdigest() != self.manifest.graphs[path.name].sha256:
                raise ValueError(f"its checksum is not the one in {MANIFEST_FILE}")
            session = Session(content)
            window = [1, contract.framing(task)[0], channel_count(contract.sensors)]
            answer = [1, len(contract.classes)] if task == "activity" else [1]
            if session.shapes != (window, answer):
                raise ValueError(f"it is not the model that {MANIFEST_FILE} describes")
        return session
