"""`participants.json`: who trained a model, kept beside it because the model names nobody."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from fedwear_common.privacy.events import Event, merge
from fedwear_common.record import Record
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading
from fedwear_server.privacy.statement import Events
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
        scored_only: Those among them who trained nothing, and paid only for a pooled score.
        marks: What each can be recognised by under another name.
        declared: The marks of all who trained an ancestor that was declared to be of other people.
    """

    format: Literal[1] = 1
    events: dict[str, tuple[Event, ...]] = {}
    scored_only: tuple[str, ...] = ()
    marks: dict[str, tuple[str, ...]] = {}
    declared: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / PARTICIPANTS_FILE
        with reading(path, _LARGEST_FILE, "Restore it: it says whom that run's model has cost."):
            return cls.model_validate_json(path.read_bytes())

    def write(self, folder: Path) -> None:
        write_atomically(folder / PARTICIPANTS_FILE, self.model_dump_json())

    @property
    def trainers(self) -> set[str]:
        """Those whose data shaped the model."""
        return self.events.keys() - self.scored_only

    def as_others(self) -> Self:
        """Returns what is remembered of these people once they are declared to be others."""
        own = (each for marks in self.marks.values() for each in marks)
        return type(self)(declared=tuple(sorted({*self.declared, *own})))

    def joined_by(self, events: Events, marks: Marks, trained: Collection[str] = ()) -> Self:
        """Returns the participants of a later model. `events` includes what was inherited."""
        known = {name: {*self.marks.get(name, ()), *marks.get(name, ())} for name in events}
        return self.replace(
            events=dict(events),
            scored_only=tuple(name for name in self.scored_only if name not in trained),
            marks={name: tuple(sorted(own)) for name, own in known.items()},
        )

    def paying_for_scores(self, pooled: Events, marks: Marks) -> Self:
        """Adds what test subjects were charged for a pooled score."""
        paid = {name: merge([*self.events.get(name, ()), *own]) for name, own in pooled.items()}
        scored_only = sorted({*self.scored_only, *(pooled.keys() - self.trainers)})
        return self.joined_by(self.events | paid, marks).replace(scored_only=tuple(scored_only))
