"""Which of a person's files make up one recording, and which device's files are read."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from fedwear_client.recordings.columns import ACCELERATION, quantity_of_file, recognise
from fedwear_client.recordings.file_names import (
    COMPANION,
    GADGETS,
    PLACES,
    device_word,
    mentions,
    sensor_word,
)
from fedwear_client.recordings.files import MAX_FILES, File, limit_count, list_archive
from fedwear_client.recordings.formats import identify
from fedwear_client.recordings.formats.sensor_logger import is_watch_file
from fedwear_client.recordings.people import how_to_choose
from fedwear_client.recordings.table import open_table
from fedwear_client.recordings.targets import target_of_table
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.units import plain

_PAPERWORK = re.compile(
    r"(readme|licen[sc]e).*|info|notes?|metadata|participants|subjects|demographics?"
)
# Apps put into each file's name the time of day at which its sensor started.
_TIME_OF_DAY = re.compile(
    r"(?<![A-Za-z\d])(?:\d{8})?T?(\d\d)[.:-]?(\d\d)[.:-]?(\d\d)(?![A-Za-z\d])"
)
_STARTS_APART = 30  # Seconds.

Place = tuple[str, ...]


@dataclass(frozen=True)
class Recording:
    """One file, or the files of one export. `sensor_files` are those that hold samples."""

    name: str
    files: tuple[File, ...]
    sensor_files: tuple[File, ...]
    labelled: bool = True


def is_recording(file: File) -> bool:
    paperwork = _PAPERWORK.fullmatch(plain(file.stem)) or target_of_table(file)
    return file.is_readable and not paperwork


def is_export_file(file: File) -> bool:
    """Says whether it is named for its sensor alone. Apps leave an empty one if the sensor
    was off."""
    named = quantity_of_file(file.stem) is not None or is_watch_file(file)
    return named and file.is_table and file.size > 0


def group_recordings(
    files: Iterable[File], options: ReadingOptions, *, labelled: bool
) -> list[Recording]:
    """Opens the directories of the zips among one person's files."""
    opened = list(islice(_open_archives(files, options), MAX_FILES + 1))
    limit_count(opened[-1].path if opened else "", len(opened))
    folders: dict[Place, list[File]] = {}
    for file in choose_device(opened, options.device):
        folder = file.parts[:-1]
        # phyphox keeps its notes in a folder inside the export.
        folders.setdefault(folder[:-1] if folder[-1:] == ("meta",) else folder, []).append(file)
    found = [each for folder, own in folders.items() for each in _in_folder(folder, own)]
    found.sort(key=lambda recording: natural(recording.name))
    for one, other in pairwise(found):
        if one.name == other.name:
            raise InputError(
                f"{other.files[0]}: it has the same recording name as {one.files[0]}. "
                "Remove one if they are copies, or rename it."
            )
    require_one_device({recording.name: recording.files[0] for recording in found}, GADGETS)
    return [replace(recording, labelled=labelled) for recording in found]


def choose_device(files: Sequence[File], choice: str | None) -> list[File]:
    """Keeps the recordings that name the chosen device, or else those that name no other."""
    watched = {file.parts[:-1] for file in files if is_watch_file(file) and file.size}
    names = {}
    for file in filter(is_recording, files):
        name = "/".join(file.parts)
        if file.parts[:-1] in watched:
            # One Sensor Logger export holds the phone's files and the watch's.
            motion = quantity_of_file(file.stem) in (ACCELERATION, "gravity", "gyro", "mag", "baro")
            if not (is_watch_file(file) or motion):
                continue
            if motion and file.size and not choice:
                raise InputError(
                    f"{file}: its export is of a phone and a watch. {how_to_choose('watch')}"
                )
            name += "/phone" if motion else "/watch"
        elif file.parts[-2:-1] == ("meta",):
            continue
        names[file] = name
    if not choice:
        return list(files)
    kept = {file for file, name in names.items() if mentions(name, choice)} or {
        file for file, name in names.items() if not device_word(name, GADGETS + PLACES)[0]
    }
    return [file for file in files if file in kept or file not in names]


def require_one_device(named: dict[str, File], devices: Iterable[str]) -> None:
    """Refuses two names that differ only in the device that they mention."""
    seen: dict[str, tuple[str, str]] = {}
    for name, file in named.items():
        word, rest = device_word(name, devices)
        if word and seen.setdefault(rest, (word, name))[0] != word:
            raise InputError(
                f"{file}: {seen[rest][1]!r} and {name!r} are two devices, whose recordings must "
                f"not be pooled. {how_to_choose(word)}"
            )


def shared_names(files: Iterable[File]) -> dict[File, str]:
    """Returns the name that files have in common, where each holds one sensor of a recording."""
    groups: dict[str, list[tuple[int, str, list[File]]]] = {}
    for file in files:
        word, rest = sensor_word(file.stem)
        if not (word and rest and file.is_table):
            continue
        key, start = rest.casefold(), 0
        if clocks := list(_TIME_OF_DAY.finditer(key)):
            hours, minutes, seconds = map(int, clocks[-1].groups())
            key = key[: clocks[-1].start(1)] + key[clocks[-1].end() :]
            start = 3600 * hours + 60 * minutes + seconds
        for begun, name, own in (sessions := groups.setdefault(key, [])):
            taken = word in (sensor_word(each.stem)[0] for each in own)
            if name == rest or (abs(start - begun) <= _STARTS_APART and not taken):
                own.append(file)
                break
        else:
            sessions.append((start, rest, [file]))
    return {
        file: name
        for sessions in groups.values()
        for _, name, own in sessions
        if len(words := {sensor_word(each.stem)[0] for each in own}) == len(own) > 1
        and words != {COMPANION}
        for file in own
    }


def _in_folder(folder: Place, files: list[File]) -> Iterator[Recording]:
    loose = [file for file in files if is_recording(file) and file.parts[:-1] == folder]
    if export := [file for file in files if is_export_file(file)]:
        moving = any(
            is_watch_file(file) or quantity_of_file(file.stem) in (ACCELERATION, "linear")
            for file in export
        )
        loose = [] if moving else [f for f in loose if f not in export and _names_a_sensor(f)]
        if len(loose) == 1:  # Such as motion.csv beside hr.csv.
            export, loose = [*loose, *export], []
        own = tuple(file for file in files if file not in loose)
        yield Recording("/".join(folder) or ".", own, tuple(export))
    elif any(file.parts[:-1] != folder for file in files):
        yield from _in_folder((*folder, "meta"), [f for f in files if f.parts[:-1] != folder])
    shared = shared_names(loose)
    groups: dict[tuple[str, object], list[File]] = {}
    # A device's own file gives way to a table of the same name, which was exported from it.
    tables = {file.stem for file in loose if file.is_table}
    for file in (file for file in loose if file.is_table or file.stem not in tables):
        groups.setdefault((shared[file], None) if file in shared else (file.stem, file), []).append(
            file
        )
    for (name, _), members in groups.items():
        sensors = [file for file in members if sensor_word(file.stem)[0] != COMPANION]
        yield Recording("/".join((*folder, name)), tuple(members), tuple(sensors or members))


def _names_a_sensor(file: File) -> bool:
    if not file.is_table:
        return True
    if sensor_word(file.stem)[0] != COMPANION:
        with suppress(InputError):
            found = filter(None, map(recognise, open_table(file, recognise).names))
            return any(column.quantity not in ("time", "axis") for column in found)
    return False


def _open_archives(files: Iterable[File], options: ReadingOptions) -> Iterable[File]:
    for file in files:
        if not file.has_suffix(".zip"):
            yield file
            continue
        for member in _open_archives(identify(list_archive(file), options), options):
            yield replace(member, parts=(*file.parts[:-1], file.stem, *member.parts))
