"""Which files are whose: by their names, unless a column in them names the people."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedwear_client.recordings.cells import tidy
from fedwear_client.recordings.file_names import (
    GADGETS,
    PLACES,
    device_word,
    mentions,
    person_number,
    sensor_word,
)
from fedwear_client.recordings.files import File, list_content, stem
from fedwear_client.recordings.formats import identify, unread_format
from fedwear_client.recordings.grouping import (
    Recording,
    group_recordings,
    is_export_file,
    is_recording,
    require_one_device,
    shared_names,
)
from fedwear_client.recordings.people import match_key, people_in
from fedwear_client.recordings.targets import target_of_table
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions

_OUTPUTS = ("processed", "models")
_RESERVED = ("raw", "pretrain", "train", *_OUTPUTS)


@dataclass(frozen=True)
class Subject:
    """`names` are the `match_key`s that mean this subject in a label table; none means any."""

    location: str
    name: str
    names: frozenset[str]
    files: tuple[File, ...]
    unlabelled: tuple[File, ...] = ()
    label_tables: tuple[File, ...] = ()
    options: ReadingOptions = NO_OPTIONS

    def recordings(self) -> list[Recording]:
        """Opens the directories of this subject's zips."""
        return [
            *group_recordings(self.files, self.options, labelled=True),
            *group_recordings(self.unlabelled, self.options, labelled=False),
        ]


@dataclass(frozen=True)
class Cohort:
    """The subjects of a study, its shared label tables, and the files that are nobody's."""

    subjects: dict[str, Subject]
    label_tables: tuple[File, ...]
    ignored: tuple[File, ...]


@dataclass
class _Holding:
    """One person's files so far, and the other names that they go by."""

    labelled: list[File] = field(default_factory=list)
    unlabelled: list[File] = field(default_factory=list)
    aliases: set[str] = field(default_factory=set)

    @property
    def files(self) -> list[File]:
        return self.labelled + self.unlabelled


def find_cohort(path: Path, options: ReadingOptions = NO_OPTIONS) -> Cohort:
    """The subjects of a folder or zip. A lone file or export is one, unless a column names more."""
    files = _unwrapped(path, options)
    lone = any(len(file.parts) == 1 and is_export_file(file) for file in files)
    if lone and not any(map(people_in, filter(is_recording, files))):
        owner = _owner(path, files, options)
        return Cohort({owner.name: owner}, owner.label_tables, ())
    tables: list[File] = []
    ignored: list[File] = []
    placed: list[tuple[File, bool]] = []
    for file in files:
        top = _top(file)
        if top in _OUTPUTS:
            continue
        own = file.below(1) if top in _RESERVED else file
        if target_of_table(own) and len(own.parts) == 1:
            tables.append(file)
        elif top == "train" or (len(own.parts) == 1 and not is_recording(own) and not lone):
            ignored.append(file)
        else:
            own = replace(own, parts=(stem(path.name), *own.parts)) if lone else own
            placed.append((own, top != "pretrain"))
    holdings = _by_column(_by_name(_of_device(placed, options.device)))
    names = []
    for name in sorted(holdings, key=natural):
        if any(map(is_recording, holdings[name].files)):
            names.append(name)
        else:
            ignored += holdings[name].files
    if not names:
        raise _empty(path, files)
    require_one_device({name: holdings[name].files[0] for name in names}, GADGETS + PLACES)
    # A table may call subject_01 just "1", unless that could be someone else as well.
    keys = {name: {*map(match_key, (name, *holdings[name].aliases))} for name in names}
    aliases = {n: {*own, *re.findall(r"(?m)\d+$", "\n".join(own))} for n, own in keys.items()}
    uses = Counter(alias for own_aliases in aliases.values() for alias in own_aliases)
    subjects = {
        name: Subject(
            str(path.resolve()),
            name,
            frozenset({name, *(alias for alias in aliases[name] if uses[alias] == 1)}),
            tuple(holdings[name].labelled),
            tuple(holdings[name].unlabelled),
            (*tables, *filter(target_of_table, holdings[name].labelled)),
            options,
        )
        for name in names
    }
    return Cohort(subjects, tuple(tables), tuple(ignored))


def find_owner(path: Path, options: ReadingOptions = NO_OPTIONS) -> Subject:
    """Everything in a file, folder or zip, as the recordings and labels of one person.

    Raises:
        InputError: A column or the files' names show that it holds several people.
    """
    files = [file for file in _unwrapped(path, options) if _top(file) not in _OUTPUTS]
    recordings = list(filter(is_recording, files))
    people = {key: name for file in recordings for key, name in people_in(file).items()}
    if len(people := people or named_people(recordings)) > 1:
        raise InputError(
            f"{path}: it holds the recordings of {len(people)} people, such as "
            f"{' and '.join(repr(name[:40]) for name in [*people.values()][:2])}. "
            "Give those of one person alone."
        )
    return _owner(path, files, options)


def named_people(files: Sequence[File]) -> dict[str, str]:
    """Returns the files and folders that are named like `subject_07`, by their number."""
    parts = (part for file in files for part in (*file.parts[:-1], file.stem))
    return {number: part for part in parts if (number := person_number(part))}


def _owner(path: Path, files: Sequence[File], options: ReadingOptions) -> Subject:
    files = [file for file in files if _top(file) not in _OUTPUTS]
    if not any(map(is_recording, files)):
        raise _empty(path, files)
    return Subject(
        str(path.resolve()),
        tidy(
            files[0].stem
            if files[0].path == path and not files[0].members
            else stem(path.resolve().name)
        ),
        frozenset(),
        tuple(file for file in files if _top(file) != "pretrain"),
        tuple(file.below(1) for file in files if _top(file) == "pretrain"),
        tuple(filter(target_of_table, files)),
        options,
    )


def _of_device(placed: list[tuple[File, bool]], choice: str | None) -> list[tuple[File, bool]]:
    """Where devices stand in the place of subjects, as in `watch/s01.csv`, keeps the chosen one."""
    if not choice or not any(mentions(file.parts[0], choice) for file, _ in placed):
        return placed
    kept = []
    for file, labelled in placed:
        top = file.parts[0] if len(file.parts) > 1 else file.stem
        pieces = re.split(r"([\W_]+)", top)
        rest = "".join(piece for piece in pieces if not mentions(piece, choice)).strip(" _-.")
        if not mentions(top, choice):
            kept += [] if device_word(top, GADGETS + PLACES)[0] else [(file, labelled)]
        elif rest:
            kept.append((replace(file, parts=(rest, *file.parts)), labelled))
        else:
            kept.append((file.below(1) if len(file.parts) > 1 else file, labelled))
    return kept


def _by_name(placed: list[tuple[File, bool]]) -> dict[str, _Holding]:
    """A subject is named as their folder is, or their file without the name of a sensor."""
    shared = shared_names(file for file, _ in placed if len(file.parts) == 1)
    holdings: dict[str, _Holding] = {}
    for file, labelled in placed:
        if len(file.parts) > 1:
            name, file = file.parts[0], file.below(1)
        else:
            name = shared.get(file) or (shared and sensor_word(file.stem)[1]) or file.stem
        holding = holdings.setdefault(tidy(name), _Holding())
        (holding.labelled if labelled else holding.unlabelled).append(file)
    return holdings


def _by_column(holdings: dict[str, _Holding]) -> dict[str, _Holding]:
    """Gives the files that name their people to those people, whatever the files are called."""
    named = {f: people_in(f) for own in holdings.values() for f in filter(is_recording, own.files)}
    if not any(named.values()):
        return holdings
    names = {key: name for people in reversed(named.values()) for key, name in people.items()}
    found: dict[str, _Holding] = {}
    for place, holding in holdings.items():
        here = {key for file in holding.files for key in named.get(file, ())}
        usual = names[min(here)] if len(here) == 1 else names.get(match_key(place), place)
        for labelled, files in ((True, holding.labelled), (False, holding.unlabelled)):
            for file in files:
                # What names nobody, such as an export's notes, goes with the files beside it.
                people = named.get(file) or (() if is_recording(file) else sorted(here))
                for key in people or [""]:
                    name = names[key] if key else usual
                    own = found.setdefault(name, _Holding())
                    own.aliases.update([place] if len(here) < 2 else [])
                    folder = () if place in (name, file.stem) else (place,)
                    person = key if len(named.get(file, ())) > 1 else None
                    moved = replace(file, parts=(*folder, *file.parts), person=person)
                    (own.labelled if labelled else own.unlabelled).append(moved)
    return found


def _unwrapped(path: Path, options: ReadingOptions) -> list[File]:
    files = identify(list_content(path), options)
    zipped = any(file.members for file in files)
    # Zips are usually made of one folder. In a folder, a lone subfolder may be a lone subject.
    while len(tops := {_top(file) for file in files if file.is_readable}) == 1:
        inner = [file.below(1) for file in files if _top(file) in tops]
        if tops & {"", *_RESERVED} or not (zipped or _looks_like_a_cohort(inner)):
            break
        files, zipped = inner, False
    return sorted(files, key=lambda file: natural("/".join(file.parts)))


def _looks_like_a_cohort(files: Sequence[File]) -> bool:
    tops = {_top(file) for file in files}
    exports = {file.parts[:-1] for file in files if is_export_file(file)}
    deep = any(len(folder) > 1 for folder in exports) or (not exports and "" not in tops)
    return deep or "raw" in tops or (any(map(target_of_table, files)) and () not in exports)


def _top(file: File) -> str:
    return file.parts[0].lower() if len(file.parts) > 1 else ""


def _empty(path: Path, files: Sequence[File]) -> InputError:
    for file in files:
        if explanation := unread_format(file):
            return InputError(f"{file}: {explanation}")
    return InputError(
        f"{path}: it holds no recording. Give CSV or Parquet files, devices' own files or export "
        "folders, as <subject>.csv or <subject>/<recording>.csv."
    )
