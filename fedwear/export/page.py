"""The phone page: static files, the float models, and the numbers that Python resamples by."""

import json
from hashlib import sha256
from importlib import resources

from fedwear_client.edge.bundle import Manifest, graph_file
from fedwear_client.recordings import resampling, stream
from fedwear_client.recordings.alignment import lowest_rate
from fedwear_client.recordings.clock import SECOND


def settings(manifest: Manifest) -> dict[str, object]:
    contract = manifest.contract
    return {
        "synthetic": manifest.synthetic,
        "sensors": contract.sensors,
        "classes": contract.classes,
        "rate": contract.rate,
        "heads": [
            dict(zip(("length", "hop"), contract.framing(task), strict=True))
            | {"task": task, "file": graph_file(task, "float")}
            for task in contract.tasks
        ],
        "lowestRate": lowest_rate("acc", contract.rate),
        "openingSeconds": stream.OPENING / SECOND,
        "gapSeconds": stream.GAP_SECONDS,
        "gapSteps": stream.GAP_STEPS,
        "aliasRows": resampling.ALIAS_ROWS,
        "aliasCutoff": resampling.ALIAS_CUTOFF,
    }


def files(
    manifest: Manifest, graphs: dict[str, bytes], runtime: dict[str, bytes]
) -> dict[str, bytes]:
    """A folder that stands alone, so that hosting it shows nothing else of the bundle."""
    found = {
        file.name: file.read_bytes()
        for file in resources.files("fedwear_client").joinpath("phone").iterdir()
    }
    names = [graph_file(task, "float") for task in manifest.contract.tasks]
    found |= runtime | {name: graphs[name] for name in names}
    found["settings.js"] = f"export default {json.dumps(settings(manifest))};\n".encode()
    # A browser replaces its offline copy when the worker's own text changes.
    version = sha256(b"".join(found[name] for name in sorted(found))).hexdigest()[:16]
    listing = f'const VERSION = "{version}", FILES = {json.dumps(["./", *sorted(found)])};\n'
    return found | {"offline.js": listing.encode() + found["offline.js"]}
