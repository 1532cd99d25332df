"""Research accelerometers' own files, decoded by actfast a few megabytes at a time.

actfast reads a whole file into memory, which takes 2.4 GB for a week. So each format cuts its file
at the edges of its blocks, and hands every piece over behind the file's header.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.files import File
from fedwear_client.recordings.source import SampleBlock
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.storage import cache_folder
from fedwear_common.stored import cause

PIECE_BYTES, GLANCE_BYTES = 1 << 20, 1 << 15


@dataclass(frozen=True)
class Decoded:
    """actfast's result for one piece. Each table has a "datetime" in nanoseconds of local time."""

    metadata: Mapping[str, Mapping[str, str]]
    tables: Mapping[str, Mapping[str, NDArray[Any]]]
    damaged: int

    def times(self, table: str, rows: NDArray[np.int64] | slice = slice(None)) -> Floats:
        return np.asarray((self.tables[table]["datetime"][rows] + 500) // 1000, float)

    def temperature(self) -> SampleBlock:
        """The reading of each block, spread over every 32nd sample so that it has no gaps."""
        times = self.times("high_frequency", slice(None, None, 32))
        readings = self.times("low_frequency"), self.tables["low_frequency"]["temperature"]
        return SampleBlock(times, {"temp": np.interp(times, *readings)[:, None]})


def decode(file: File, pieces: Iterable[bytes], *, glance: bool = False) -> Iterator[Decoded]:
    """Decodes each piece, or with `glance` the first. Damaged blocks are counted and left out."""
    import actfast

    with TemporaryDirectory(dir=cache_folder()) as folder:
        path = Path(folder, "piece")
        with path.open("wb", buffering=0) as scratch:
            for piece in islice(pieces, 1 if glance else None):
                scratch.seek(0)
                scratch.truncate(scratch.write(piece))
                try:
                    result: Any = actfast.read(path, lenient=True)
                except (KeyboardInterrupt, SystemExit):
                    raise
                except BaseException as error:  # A panic in Rust is no Exception.
                    why = cause(error).replace(str(path), "it")
                    raise InputError(f"{file}: it cannot be read ({why}). Copy it again.") from None
                yield Decoded(result["metadata"], result["timeseries"], len(result["warnings"]))


def without_samples(file: File) -> InputError:
    return InputError(f"{file}: it holds no samples. Download it from the device again.")
