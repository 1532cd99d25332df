"""`participants.json`: who trained a model, kept beside it because the model names nobody."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from fedwear_common.privacy.events import Event
from fedwear_common.record import Record
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading
from fedwear_server.results.run_folder import PARTICIPANTS_FILE, Config

Marks = Mapping[str, Sequence[str]]
"""For each subject, hashes of facts that two runs share only if they have the same person."""

Recognise = Callable[[Sequence[str]], Marks]
"""Returns the marks of some of a run's subjects."""

_LARGEST_FILE = 512 * MIB


def mark(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def origin_marks(config: Config, subject: str) -> list[str]:
    """Returns the marks that follow from where a run's data came from."""
    origin, source = config.origin, config.settings.data.source
    marks = [mark("synthetic", subject)] if origin.synthetic else []
    if source:
        marks.append(mark("source", source, subject))
    # A private simulation's fingerprint covers only names, which other people may have too.
    if not (source and config.settings.privacy.epsilon):
        marks.append(mark("fingerprint", origin.fingerprint, subject))
    return marks


class Participants(Record):
    """The people behind a model. A run that starts from the model needs them.

    Attributes:
        events: What each was charged, in the model's run and in those that it started from.
        marks: What each can be recognised by under another name.
        declared: The marks of all who trained an ancestor that was declared to be of other people.
    """

    format: Literal[1] = 1
    events: dict[str, tuple[Event, ...]] = {}
    marks: dict[str, tuple[str, ...]] = {}
    declared: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / PARTICIPANTS_FILE
        with reading(path, _LARGEST_FILE, "Restore it: it says whom that run's model has cost."):
            return cls.model_validate_json(path.read_bytes())

    def write(self, folder: Path) -> None:
        write_atomically(folder / PARTICIPANTS_FILE, self.model_dump_json())

    def as_others(self) -> Self:
        """Returns what is remembered of these people once they are declared to be others."""
        own = (each for marks in self.marks.values() for each in marks)
        return type(self)(declared=tuple(sorted({*self.declared, *own})))

    def joined_by(self, events: Mapping[str, tuple[Event, ...]], marks: Marks) -> Self:
        """Returns the participants of a later model. `events` includes what was inherited."""
        known = {name: {*self.marks.get(name, ()), *marks.get(name, ())} for name in events}
        return self.replace(
            events=dict(events), marks={name: tuple(sorted(own)) for name, own in known.items()}
        )
