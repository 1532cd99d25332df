"""Keeps the signals and features of thousands of simulated subjects out of a process's memory."""

import os
import shutil
import weakref
from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryFile
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwear_client.core.backend import Load
from fedwear_client.recordings.prepared import Prepared
from fedwear_common.signals.sensors import Preparation
from fedwear_common.storage import cache_folder

_SPARE_DISK = 2**31  # Ledgers and checkpoints must still find room.


class _LazySignal:
    """Stands in for a signal, which is loaded again when numpy asks for its values."""

    def __init__(self, read: Callable[[], NDArray[np.float32]]) -> None:
        self._read = read

    def __array__(self, dtype: None = None, copy: None = None) -> NDArray[np.float32]:
        return self._read()


class Spill:
    """One nameless file in the cache folder, shared by a process's subjects. It ends with them."""

    def __init__(self) -> None:
        self._folder = cache_folder()
        self._file = TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0
        self._latest: tuple[object, NDArray[np.float32]] | None = None

    def store(self, rows: Tensor) -> Callable[[], Tensor] | None:
        """Returns a function that reads these rows back, or None if the disk has no room."""
        values, offset = rows.contiguous().numpy(force=True), self._end
        shape, dtype, device = values.shape, values.dtype, rows.device
        try:
            if shutil.disk_usage(self._folder).free < _SPARE_DISK + values.nbytes:
                return None
            if os.pwrite(self._file.fileno(), values.reshape(-1).data, offset) < values.nbytes:
                return None
        except OSError:
            return None
        self._end += values.nbytes

        def read() -> Tensor:
            stored = np.empty(shape, dtype)
            os.preadv(self._file.fileno(), [stored.reshape(-1).data], offset)
            return torch.from_numpy(stored).to(device)

        return read

    def lazily(self, load: Load) -> Load:
        """Returns a loader whose signals leave memory as soon as another subject's is used."""

        def without_signal(preparation: Preparation) -> Prepared:
            prepared, key = load(preparation), (load, preparation)
            self._latest = key, prepared.signal

            def read() -> NDArray[np.float32]:
                if self._latest is None or self._latest[0] != key:
                    self._latest = key, load(preparation).signal
                return np.asarray(self._latest[1])

            return replace(prepared, signal=cast(NDArray[np.float32], _LazySignal(read)))

        return without_signal
