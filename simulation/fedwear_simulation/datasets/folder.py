"""Users' own recordings, in a folder or a zip."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile

from fedwear_client.recordings.assembly import Assembler
from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.facts import Facts
from fedwear_client.recordings.formats import unread_format
from fedwear_client.recordings.labels import named_subjects
from fedwear_client.recordings.people import match_key
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.subjects import Subject, find_cohort
from fedwear_client.recordings.survey import lowest_rates
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_common.signals.sensors import Preparation, channel_count
from fedwear_common.storage import cache_folder
from fedwear_simulation.datasets.dataset import Layout, Protocols


class Folder:
    """A `Dataset`. Making one lists the files, and looks into them only for a subject column."""

    synthetic = False
    protocols = Protocols()

    def __init__(self, path: Path, options: ReadingOptions = NO_OPTIONS) -> None:
        self._cohort = find_cohort(path.resolve(), options)
        self.location = str(path.resolve())
        self.name = path.resolve().name
        self.subjects = tuple(self._cohort.subjects)

    def fingerprint(self, *, public: bool) -> str:
        """A file's size and name can betray values and labels, so the public one has neither."""
        described: list[object] = []
        for subject in self._cohort.subjects.values():
            files = (*subject.files, *subject.unlabelled)
            described.append((subject.name, sum(file.is_readable for file in files)))
            if not public:
                described += [(f.parts, f.size, f.checksum()) for f in files if f.is_readable]
        if not public:
            described += [(file.size, file.checksum()) for file in self._cohort.label_tables]
        return hashlib.sha256(ascii(described).encode()).hexdigest()

    def layout(self, subjects: Sequence[str]) -> Layout:
        _ = self.strangers  # Refuses a table that would leave everyone without labels.
        return Layout(lowest_rates(*map(self._subject, subjects)))

    def load(self, subject: str, preparation: Preparation) -> Prepared:
        prepared, facts = prepare_subject(self._subject(subject), preparation)
        # A device keeps these to itself. A simulation holds all the data, and stops before it runs.
        if facts.problems and not preparation.segment:
            return prepare_subject(self._subject(subject), preparation.replace(private=False))[0]
        if facts.problems:
            raise InputError(facts.problems[0])
        return prepared

    def examine(self, subject: str, preparation: Preparation) -> tuple[Prepared, Facts]:
        """Reads all that can be read of a subject. `Facts.problems` lists the rest."""
        assembler = Assembler(self._subject(subject), preparation, thorough=True)
        with TemporaryFile(dir=cache_folder()) as file:
            index = assembler.write(assembler.recordings, file)
            return index.attach(file, channel_count(preparation.sensors)), index.facts

    @property
    def ignored(self) -> list[str]:
        """The files that belong to no subject."""
        return [str(file).removeprefix(f"{self.location}/") for file in self._cohort.ignored]

    @property
    def unread(self) -> list[str]:
        """A sentence for each file whose format is known, but not read."""
        files = (f for own in self._cohort.subjects.values() for f in own.files + own.unlabelled)
        explained = ((file, unread_format(file)) for file in (*self._cohort.ignored, *files))
        return [
            f"{file}: {why}".removeprefix(f"{self.location}/") for file, why in explained if why
        ]

    @cached_property
    def strangers(self) -> list[str]:
        """The names in label tables that are no subject's. A table of nothing else is refused."""
        subjects = self._cohort.subjects.values()
        known = {name for subject in subjects for name in subject.names}
        strangers: set[str] = set()
        for file in self._cohort.label_tables if known else ():
            named = named_subjects(file)
            unknown = {name for name in named if not {name, match_key(name)} & known}
            if named and unknown == named:
                raise InputError(
                    f"{file}: none of its subjects, such as {min(named)!r}, has recordings here. "
                    f"Name them as their files or folders are named, such as {self.subjects[0]!r}."
                )
            strangers |= unknown
        return sorted(strangers, key=natural)

    def _subject(self, name: str) -> Subject:
        if name not in self._cohort.subjects:
            raise InputError(
                f"{self.location}: it has no subject {name!r}. "
                f"Subjects are named as their files or folders are, such as {self.subjects[0]!r}."
            )
        return self._cohort.subjects[name]
