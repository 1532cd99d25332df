"""A bundle: `bundle.json`, and the ONNX files that it lists."""

from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from pydantic import field_serializer, field_validator

from fedwear_client.edge.predictor import Array, Output
from fedwear_common.errors import InputError
from fedwear_common.learning.spec import Contract
from fedwear_common.record import Record
from fedwear_common.signals.sensors import channel_count
from fedwear_common.stored import MIB, reading
from fedwear_common.targets.kinds import Classification, Regression, Target
from fedwear_common.targets.presets import ACTIVITY, FATIGUE

MANIFEST_FILE = "bundle.json"
INPUT, BASELINE = "window", "_baseline"  # No target's name starts with an underscore.
WeightFormat = Literal["float", "int8"]
_LARGEST_GRAPH = 256 * MIB
_REMEDY = "Copy the whole bundle again, export again, or upgrade fedwear."


def graph_file(target: str, precision: WeightFormat) -> str:
    return f"{target}.{precision}.onnx"


def output_name(target: str, field: str) -> str:
    """Returns the name under which a graph gives a field of `Output`."""
    return {"values": target, "baseline_terms": "_baseline_terms"}.get(field, field)


class GraphCheck(Record):
    """How a graph compares with torch, on synthetic windows that calibration did not see.

    Attributes:
        agreement: The share of windows with the same class; 1 for a regression.
        error: The mean difference: the probability that moved, or a score over its range.
        microseconds: For one window, on one core of the exporting machine.
    """

    agreement: float
    error: float
    microseconds: float
    bytes: int
    sha256: str


class Manifest(Record):
    """The content of `bundle.json`.

    Attributes:
        withheld: Why each part that a bundle usually has is missing.
        declarations: What the study's operator declared, and the model's guarantee rests on.
        placement: Where the sensor was carried in the study, such as "in a front pocket".
    """

    format: Literal[1, 2] = 2
    synthetic: bool
    contract: Contract
    channels: dict[str, str]
    graphs: dict[str, GraphCheck]
    withheld: dict[str, str] = {}
    declarations: tuple[str, ...] = ()
    placement: str | None = None

    @field_serializer("contract")
    def _with_preset_keys(self, contract: Contract) -> dict[str, Any]:
        """Repeats the preset targets under the keys at which other programs look for them."""
        keys: dict[str, Any] = {"classes": (), FATIGUE: None}
        for target in contract.targets:
            if target.name == ACTIVITY and isinstance(target, Classification):
                keys["classes"] = target.classes
            if target.name == FATIGUE and isinstance(target, Regression):
                keys[FATIGUE] = target.model_dump(include={"window", "cutoff", "range"})
        return contract.model_dump() | keys

    @field_validator("contract", mode="before")
    @classmethod
    def _without_preset_keys(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "targets" in fields:
            return {key: value for key, value in fields.items() if key not in ("classes", FATIGUE)}
        return fields


class Graph:
    """One ONNX model, loaded to run on the thread that calls it."""

    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.enable_mem_reuse = False  # With tensors this small it costs more than it saves.
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._one_at_a_time = shapes[INPUT][0] == 1
        self._fields = ["values", *(v.name.lstrip("_") for v in self._session.get_outputs()[1:])]
        self.baseline_size: int = shapes[BASELINE][1] if BASELINE in shapes else 0

    @property
    def shapes(self) -> tuple[list[int], list[int]]:
        """The shape of one window, and that of its answer."""
        return self._session.get_inputs()[0].shape[1:], self._session.get_outputs()[0].shape[1:]

    def __call__(self, windows: Array, baseline: Array | None = None) -> Output:
        parts = windows[:, None] if self._one_at_a_time else [windows]
        results = [self._session.run(None, self.feeds(part, baseline)) for part in parts]
        outputs = map(np.concatenate, zip(*results, strict=True))
        return Output(**dict(zip(self._fields, outputs, strict=True)))

    def feeds(self, windows: Array, baseline: Array | None) -> dict[str, Array]:
        """Returns the graph's inputs by name."""
        baselines = np.zeros((len(windows), self.baseline_size), np.float32)
        if baseline is not None:
            baselines[:] = baseline
        return {INPUT: windows} | ({BASELINE: baselines} if self.baseline_size else {})


class Bundle:
    """A bundle as a `Predictor`."""

    def __init__(self, folder: str | Path, precision: WeightFormat = "float") -> None:
        self._folder = Path(folder)
        path = self._folder / MANIFEST_FILE
        if not path.is_file():
            raise InputError(
                f"{folder}: it is no bundle. Name a folder that `fedwear export` made."
            )
        with reading(path, MIB, _REMEDY):
            self.manifest = Manifest.model_validate_json(path.read_bytes())
            if not self.manifest.contract.targets:
                raise ValueError("it describes no answers")
        self.contract, self.synthetic = self.manifest.contract, self.manifest.synthetic
        self._graphs = {t.name: self._load(t, precision) for t in self.contract.targets}

    def baseline_size(self, target: str) -> int:
        return self._graphs[target].baseline_size

    def answer(self, target: str, windows: Array, baseline: Array | None = None) -> Output:
        return self._graphs[target](windows, baseline)

    def _load(self, target: Target, precision: WeightFormat) -> Graph:
        path = self._folder / graph_file(target.name, precision)
        if path.name not in self.manifest.graphs:
            why = self.manifest.withheld.get(path.name, "it is not listed")
            remedy = "Leave out --int8." if precision == "int8" else _REMEDY
            raise InputError(f"{path}: the bundle does not offer it, as {why}. {remedy}")
        # onnxruntime's errors have no narrower base in common.
        with reading(path, _LARGEST_GRAPH, _REMEDY, Exception):
            content = path.read_bytes()
            if sha256(content).hexdigest() != self.manifest.graphs[path.name].sha256:
                raise ValueError(f"its checksum is not the one in {MANIFEST_FILE}")
            graph = Graph(content)
            window = [target.window, channel_count(self.contract.sensors)]
            answer = [target.outputs] if isinstance(target, Classification) else []
            if graph.shapes != (window, answer):
                raise ValueError(f"it is not the model that {MANIFEST_FILE} describes")
        return graph
