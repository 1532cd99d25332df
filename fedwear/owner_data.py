"""The recordings of one device's owner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from fedwear_client.core.backend import Load
from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.files import list_content
from fedwear_client.recordings.subjects import Subject, find_owner, named_people
from fedwear_client.recordings.survey import lowest_rates
from fedwear_common.errors import InputError
from fedwear_common.settings.targets import USUAL_RATE
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_common.signals.sensors import Preparation, SensorName, lowest_motion_rates


@dataclass(frozen=True)
class OwnerData:
    """Where a device's recordings are, and how to load them.

    Attributes:
        rates: Returns the sensors that they have, each with its lowest rate. These are public.
        owner: Lists the files, unless they are a built-in data set's.
    """

    location: str
    load: Load
    rates: Callable[[], dict[SensorName, float]]
    synthetic: bool = False
    owner: Callable[[], Subject] | None = None

    def check(self, segment_seconds: float | None = None) -> None:
        """Reads every file. Under DP, a device with a bad one would spend its budget on noise.

        Args:
            segment_seconds: For a policy of the segment unit, its length. What segments would
                misread is refused now, since no value may make a device refuse during a study.
        """
        if self.synthetic:
            return
        sensors = tuple(self.rates())
        # How fast motion has to be sampled is for each study to say.
        lowest = lowest_motion_rates(sensors, 0)
        preparation = Preparation(sensors=sensors, rate=USUAL_RATE, lowest_rates=lowest)
        self.load(preparation)
        if segment_seconds and self.owner:
            rows = max(round(segment_seconds * USUAL_RATE), 1)
            _, facts = prepare_subject(self.owner(), preparation.replace(segment=rows))
            if facts.problems:
                raise InputError(facts.problems[0])

    @classmethod
    def open(cls, data: str, name: str, options: ReadingOptions = NO_OPTIONS) -> Self:
        """Opens a file, folder or zip of one person. Loading refuses the data of several.

        To try a deployment out, `data` may be a built-in data set, and `name` picks its subject.
        """
        if data.partition(":")[0] == "synthetic":
            trial = cls._trial(data, name)
            assert trial
            return trial
        path = Path(data).expanduser().resolve()
        if not (data and path.exists()):
            raise InputError(f"{data}: it does not exist. Name this person's recordings.")
        # A published data set names its files for their people, trial after trial.
        numbered = sum(bool(named_people([file])) for file in list_content(path))
        if numbered > 1 and (trial := cls._trial(str(path), name)):
            return trial
        # The files are listed at each use, so that a new study finds new recordings.
        owner = partial(find_owner, path, options)
        return cls(
            str(path),
            lambda preparation: prepare_subject(owner(), preparation)[0],
            lambda: lowest_rates(owner()),
            owner=owner,
        )

    @classmethod
    def _trial(cls, data: str, name: str) -> Self | None:
        from fedwear_simulation.datasets.catalogue import built_in

        if (dataset := built_in(data)) is None:
            return None
        subjects = dataset.subjects
        if name not in subjects and len(subjects) > 1:
            raise InputError(f"{data}: it has no subject {name!r}. Give one's number as --name.")
        subject = name if name in subjects else subjects[0]
        return cls(
            dataset.location,
            partial(dataset.load, subject),
            lambda: dataset.layout([subject]).rates,
            dataset.synthetic,
        )
