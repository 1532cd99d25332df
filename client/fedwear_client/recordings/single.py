"""One recording, prepared for a model that needs all of its sensors."""

from pathlib import Path
from tempfile import TemporaryFile

from fedwear_client.recordings.assembly import assemble
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.subjects import find_owner
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, Preparation, channel_count
from fedwear_common.storage import cache_folder


def prepare_recording(path: Path, preparation: Preparation) -> Prepared:
    """A file, or an export folder or zip. Its labels are not read, and no copy of it is kept."""
    owner = find_owner(path)
    if (count := len(owner.recordings())) != 1:
        raise InputError(f"{path}: it holds {count} recordings. Name one file or export folder.")
    with TemporaryFile(dir=cache_folder()) as file:
        index = assemble(owner, preparation, file, labelled=False)
        found = {sensor for facts in index.facts.recordings for sensor in facts.sensors}
        if missing := [sensor for sensor in preparation.sensors if sensor not in found]:
            columns = ", ".join(name for sensor in missing for name in SENSORS[sensor].channels)
            raise InputError(
                f"{path}: it has no samples of {' or '.join(missing)}, which the model needs. "
                f"Give a recording with {columns}, or use a model trained without."
            )
        return index.attach(file, channel_count(preparation.sensors))
