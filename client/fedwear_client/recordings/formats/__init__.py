"""The file formats, one to a module. Each takes a file only on positive evidence."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace

from fedwear_client.recordings.columns import recognise
from fedwear_client.recordings.files import File
from fedwear_client.recordings.formats import (
    actigraph,
    axivity,
    core_motion,
    edf,
    embrace_plus,
    empatica_e4,
    geneactiv,
    metawear,
    phyphox,
    physics_toolbox,
    plain,
    polar,
    sensor_logger,
    shimmer,
)
from fedwear_client.recordings.sheet import unreadable
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_client.recordings.table import open_table
from fedwear_client.recordings.targets import target_of_table
from fedwear_common.errors import InputError
from fedwear_common.plugins import Registry, installed
from fedwear_common.signals.reading_options import ReadingOptions

# A file is offered to them in this order, so those that need the least evidence come last.
FORMATS = Registry[Format](
    "formats",
    {
        "axivity-cwa": axivity.CWA,
        "geneactiv-bin": geneactiv.BIN,
        "actigraph-gt3x": actigraph.GT3X,
        "embrace-plus": embrace_plus.AVRO,
        "edf": edf.EDF,
        "actilife": actigraph.CSV,
        "geneactiv": geneactiv.CSV,
        "shimmer": shimmer.CSV,
        "polar": polar.CSV,
        "metawear": metawear.CSV,
        "sensor-logger": sensor_logger.CSV,
        "phyphox": phyphox.CSV,
        "physics-toolbox": physics_toolbox.CSV,
        "core-motion": core_motion.CSV,
        "empatica-e4": empatica_e4.CSV,
        "axivity": axivity.CSV,
        "plain": plain.CSV,
    },
)

_EXPORT = "Export its raw samples as CSV."
_UNREAD = {
    ".agd": ("ActiGraph's epoch counts", "Give the .gt3x file, which has the raw samples."),
    ".agdc": ("an ActiGraph CentrePoint file", _EXPORT),
    ".fit": ("a Garmin FIT file", _EXPORT),
    ".tcx": ("a TCX workout", _EXPORT),
    ".gpx": ("a GPX track", _EXPORT),
    ".datx": ("an activPAL file", _EXPORT),
    ".omx": ("an Open Movement OMX file", _EXPORT),
    ".wav": ("a WAV file", "If it is Axivity's, give the .cwa file."),
    ".acq": ("a BIOPAC AcqKnowledge file", "Export it as EDF."),
    ".bdf": ("a BDF file", "Convert it to EDF."),
    ".xdf": ("a Lab Streaming Layer XDF file", _EXPORT),
    ".bin": ("a binary file, but not GENEActiv's", _EXPORT),
    ".xlsx": ("an Excel workbook", "Save it as CSV."),
    ".xls": ("an Excel workbook", "Save it as CSV."),
    ".ods": ("an OpenDocument spreadsheet", "Save it as CSV."),
    ".json": ("a JSON file", "Choose CSV when you export it."),
    ".xml": ("an XML file, such as Apple Health's export", _EXPORT),
    ".mat": ("a MATLAB file", "Save it as CSV or Parquet."),
    ".h5": ("an HDF5 file", "Save it as CSV or Parquet."),
    ".npy": ("a NumPy array", "Save it as CSV or Parquet."),
    ".pkl": ("a Python pickle", "Save it as CSV or Parquet."),
}


def open_source(candidate: Candidate) -> SensorFile:
    """Offers a file to each format that takes its suffix. Raises InputError if none knows it."""
    file = candidate.file
    for format in _allowed(candidate.options):
        offered = file.suffix in format.suffixes if format.suffixes else file.is_table
        if offered and (source := format.open(candidate)):
            return source
    if not file.is_table:
        raise InputError(f"{file}: it is not what its suffix says. Export it again, or as CSV.")
    table = candidate.table
    if not table.head and not table.title.strip():
        raise unreadable(table, "it has no rows of data")
    raise unreadable(table, "it has no known columns, nor the first rows of a known export")


def identify(files: Iterable[File], options: ReadingOptions) -> list[File]:
    """Marks the files that a format takes by their suffix, and recordings named like labels."""
    signatures = {s: format.signature for format in _allowed(options) for s in format.suffixes}
    marked = []
    for file in files:
        name = file.parts[-1].lower().removesuffix(".gz")
        suffix = next((suffix for suffix in signatures if name.endswith(suffix)), None)
        with suppress(InputError):
            if suffix and not file.is_table and _starts_with(file, signatures[suffix]):
                file = replace(file, own_suffix=suffix)
            elif target_of_table(file):
                found = filter(None, map(recognise, open_table(file, recognise).names))
                columns = {(column.quantity, column.axis) for column in found}
                file = replace(file, has_samples=("time", 0) in columns and len(columns) > 3)
        marked.append(file)
    return marked


def unread_format(file: File) -> str | None:
    """Says what a file is and what to do with it, if its format is known but not read."""
    if file.is_readable or file.suffix not in _UNREAD:
        return None
    what, remedy = _UNREAD[file.suffix]
    return f"it is {what}, which fedwear does not read. {remedy}"


def _starts_with(file: File, signature: bytes) -> bool:
    if not signature:
        return True
    with closing(file.blocks(len(signature))) as blocks:
        return next(blocks, b"") == signature


def _allowed(options: ReadingOptions) -> Iterator[Format]:
    """Plug-ins come first. One that the options do not allow is never imported."""
    for name in installed("formats"):
        if name not in FORMATS.built_in and (options.formats is None or name in options.formats):
            yield FORMATS[name]
    yield from FORMATS.built_in.values()
