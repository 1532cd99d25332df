"""The recordings of one device's owner."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from fedwear_client.core.backend import Load
from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.subjects import find_owner
from fedwear_client.recordings.survey import lowest_rates
from fedwear_common.errors import InputError
from fedwear_common.settings.targets import USUAL_RATE
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.motionsense import MotionSense
from fedwear_simulation.datasets.synthetic import Synthetic


@dataclass(frozen=True)
class OwnerData:
    location: str
    load: Load
    synthetic: bool = False

    def check(self) -> None:
        """Reads every file. Under DP, a device with a bad one would spend its budget on noise."""
        if not self.synthetic:
            path = Path(self.location)
            sensors = ("acc",) if MotionSense.find(path) else tuple(lowest_rates(find_owner(path)))
            self.load(Preparation(sensors=sensors, rate=USUAL_RATE))

    @classmethod
    def open(cls, data: str, name: str, options: ReadingOptions = NO_OPTIONS) -> Self:
        """A file, folder or zip of one person. In MotionSense and the synthetic cohort, which are
        for trying a deployment out, the device's name picks the subject."""
        dataset: MotionSense | Synthetic | None
        if data.partition(":")[0] == "synthetic":
            dataset = Synthetic.named(data)
        else:
            path = Path(data).expanduser().resolve()
            if not (data and path.exists()):
                raise InputError(f"{data}: it does not exist. Name this person's recordings.")
            if (dataset := MotionSense.find(path)) is None:
                # Looked up at each use, so that a new study finds new recordings.
                return cls(
                    str(path), lambda how: prepare_subject(find_owner(path, options), how)[0]
                )
        subjects = dataset.subjects
        if name not in subjects and len(subjects) > 1:
            raise InputError(f"{data}: it has no subject {name!r}. Give one's number as --name.")
        subject = name if name in subjects else subjects[0]
        return cls(dataset.location, partial(dataset.load, subject), dataset.synthetic)
