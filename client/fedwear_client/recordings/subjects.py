"""Which files are whose, and which of them make up one recording. Only names are looked at."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from fedwear_client.recordings.cells import tidy
from fedwear_client.recordings.columns import plain, quantity_of_file
from fedwear_client.recordings.files import (
    MAX_FILES,
    File,
    limit_count,
    list_archive,
    list_content,
    stem,
)
from fedwear_client.recordings.targets import target_of_table
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions

_OUTPUTS = ("processed", "models")
_RESERVED = ("raw", "pretrain", "train", *_OUTPUTS)
_PAPERWORK = re.compile(
    r"(readme|licen[sc]e).*|info|notes?|metadata|participants|subjects|demographics?"
)


@dataclass(frozen=True)
class Recording:
    """One file, or the files of one export folder."""

    name: str
    files: tuple[File, ...]
    labelled: bool = True

    @property
    def sensor_files(self) -> tuple[File, ...]:
        return tuple(filter(_is_export_file, self.files)) or self.files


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
        return _group(self.files, True) + _group(self.unlabelled, False)


@dataclass(frozen=True)
class Cohort:
    subjects: dict[str, Subject]
    label_tables: tuple[File, ...]
    ignored: tuple[File, ...]


def match_key(name: str) -> str:
    """Spreadsheets change case and drop leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", stem(tidy(name)).casefold().replace("\\", "/"))


def find_cohort(path: Path, options: ReadingOptions = NO_OPTIONS) -> Cohort:
    """The subjects of a folder or zip. A lone file or export folder is one subject."""
    files = _unwrapped(path)
    if any(len(file.parts) == 1 and _is_export_file(file) for file in files):
        owner = find_owner(path, options)
        return Cohort({owner.name: owner}, owner.label_tables, ())
    labelled: dict[str, list[File]] = {}
    unlabelled: dict[str, list[File]] = {}
    tables, ignored = [], []
    for file in files:
        top = _top(file)
        if top in _OUTPUTS:
            continue
        placed = file.below(1) if top in _RESERVED else file
        if _is_label_table(placed) and len(placed.parts) == 1:
            tables.append(file)
        elif top == "train" or (len(placed.parts) == 1 and not _is_recording(placed)):
            ignored.append(file)
        else:
            name = tidy(placed.parts[0] if len(placed.parts) > 1 else placed.stem)
            own = placed.below(1) if len(placed.parts) > 1 else placed
            (unlabelled if top == "pretrain" else labelled).setdefault(name, []).append(own)
    names = []
    for name in sorted({*labelled, *unlabelled}, key=natural):
        own_files = labelled.get(name, []) + unlabelled.get(name, [])
        if any(map(_is_recording, own_files)):
            names.append(name)
        else:
            ignored += own_files
    if not names:
        raise _empty(path)
    # A table may call subject_01 just "1", unless that could be someone else as well.
    aliases = {n: {match_key(n), *re.findall(r"\d+$", match_key(n))} for n in names}
    uses = Counter(alias for own_aliases in aliases.values() for alias in own_aliases)
    subjects = {
        name: Subject(
            str(path.resolve()),
            name,
            frozenset({name, *(alias for alias in aliases[name] if uses[alias] == 1)}),
            tuple(labelled.get(name, ())),
            tuple(unlabelled.get(name, ())),
            (*tables, *filter(_is_label_table, labelled.get(name, ()))),
            options,
        )
        for name in names
    }
    return Cohort(subjects, tuple(tables), tuple(ignored))


def find_owner(path: Path, options: ReadingOptions = NO_OPTIONS) -> Subject:
    """Everything in a file, folder or zip, as the recordings and labels of one person."""
    files = [file for file in _unwrapped(path) if _top(file) not in _OUTPUTS]
    if not any(map(_is_recording, files)):
        raise _empty(path)
    return Subject(
        str(path.resolve()),
        tidy(stem(path.resolve().name)),
        frozenset(),
        tuple(file for file in files if _top(file) != "pretrain"),
        tuple(file.below(1) for file in files if _top(file) == "pretrain"),
        tuple(filter(_is_label_table, files)),
        options,
    )


def _unwrapped(path: Path) -> list[File]:
    files = list_content(path)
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
    exports = {file.parts[:-1] for file in files if _is_export_file(file)}
    deep = any(len(folder) > 1 for folder in exports) or (not exports and "" not in tops)
    return deep or "raw" in tops or (any(map(_is_label_table, files)) and () not in exports)


def _group(files: Iterable[File], labelled: bool) -> list[Recording]:
    opened = list(islice(_open_archives(files), MAX_FILES + 1))
    limit_count(opened[-1].path if opened else "", len(opened))
    exports: dict[tuple[str, ...], list[File]] = {
        file.parts[:-1]: [] for file in opened if _is_export_file(file)
    }
    recordings = []
    for file in opened:
        folder = file.parts[:-1]
        # phyphox keeps its notes in a folder inside the export.
        folder = folder[:-1] if folder[-1:] == ("meta",) else folder
        if folder in exports:
            exports[folder].append(file)
        elif _is_recording(file):
            recordings.append(Recording("/".join((*folder, file.stem)), (file,), labelled))
    for folder, members in exports.items():
        recordings.append(Recording("/".join(folder) or ".", tuple(members), labelled))
    recordings.sort(key=lambda recording: natural(recording.name))
    for one, other in pairwise(recordings):
        if one.name == other.name:
            raise InputError(
                f"{other.files[0]}: it has the same recording name as {one.files[0]}. "
                "Remove one if they are copies, or rename it."
            )
    return recordings


def _open_archives(files: Iterable[File]) -> Iterable[File]:
    for file in files:
        if not file.has_suffix(".zip"):
            yield file
            continue
        for member in _open_archives(list_archive(file)):
            yield replace(member, parts=(*file.parts[:-1], file.stem, *member.parts))


def _top(file: File) -> str:
    return file.parts[0].lower() if len(file.parts) > 1 else ""


def _is_label_table(file: File) -> bool:
    return target_of_table(file) is not None


def _is_recording(file: File) -> bool:
    paperwork = _PAPERWORK.fullmatch(plain(file.stem)) or _is_label_table(file)
    return file.is_readable and not paperwork


def _is_export_file(file: File) -> bool:
    """Apps leave an empty file for a sensor that was switched off."""
    named = file.is_readable and quantity_of_file(file.stem) is not None
    return named and file.size > 0 and not file.has_suffix(".zip")


def _empty(path: Path) -> InputError:
    return InputError(
        f"{path}: it holds no recording. Give CSV or Parquet files or export folders, "
        "as <subject>.csv or <subject>/<recording>.csv."
    )
