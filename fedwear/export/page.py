"""Builds the phone page: static files, the float models, and the numbers that Python works by."""

import json
from hashlib import sha256
from importlib import resources
from math import isfinite

from fedwear_client.edge import status, stillness
from fedwear_client.edge.bundle import Graph, Manifest, graph_file
from fedwear_client.edge.predictions import column_prefix, leading_target
from fedwear_client.recordings import clock, resampling, stream
from fedwear_common.learning.spec import Contract
from fedwear_common.targets.kinds import Classification, Target
from fedwear_common.targets.presets import ACTIVITY


def files(
    manifest: Manifest, graphs: dict[str, bytes], runtime: dict[str, bytes]
) -> dict[str, bytes]:
    """Returns a folder that stands alone, so that hosting it shows nothing else of the bundle."""
    found = {
        file.name: file.read_bytes()
        for file in resources.files("fedwear_client").joinpath("phone").iterdir()
    }
    names = [graph_file(name, "float") for name in manifest.contract.tasks]
    found |= runtime | {name: graphs[name] for name in names}
    settings = _settings(manifest, graphs)
    content = b"".join(found[name] for name in sorted(found)) + json.dumps(settings).encode()
    version = settings["version"] = sha256(content).hexdigest()[:16]
    found["settings.js"] = f"export default {json.dumps(settings)};\n".encode()
    # A browser replaces its offline copy when the worker's own text changes.
    listing = f'const VERSION = "{version}", FILES = {json.dumps(sorted(found))};\n'
    worker = listing.encode() + found["offline.js"]
    return found | {"offline.js": worker, "version.txt": version.encode()}


def _settings(manifest: Manifest, graphs: dict[str, bytes]) -> dict[str, object]:
    contract = manifest.contract
    labelled = next((t for t in contract.targets if isinstance(t, Classification)), None)
    return {
        "synthetic": manifest.synthetic,
        "declarations": manifest.declarations,
        "placement": manifest.placement,
        "sensors": contract.sensors,
        "rate": contract.rate,
        "heads": [_head(contract, target, graphs) for target in contract.targets],
        "labels": {
            "column": labelled.name if labelled else ACTIVITY,
            "names": list(labelled.display_names.items()) if labelled else [],
        },
        "limits": _limits(contract.rate),
        "lowestRate": contract.preparation().lowest_rate(contract.sensors[0]),
        "openingSeconds": stream.OPENING / clock.SECOND,
        "gapSeconds": clock.GAP_SECONDS,
        "gapSteps": clock.GAP_STEPS,
        "aliasRows": resampling.ALIAS_ROWS,
        "aliasCutoff": resampling.ALIAS_CUTOFF,
    }


def _head(contract: Contract, target: Target, graphs: dict[str, bytes]) -> dict[str, object]:
    head: dict[str, object] = {
        "name": target.name,
        "file": (file := graph_file(target.name, "float")),
        "length": target.window,
        "hop": target.hop,
        "leading": target == leading_target(contract),
        "baselineSize": Graph(graphs[file]).baseline_size,
        "classes": (),
    }
    if isinstance(target, Classification):
        head["classes"], head["display"] = target.classes, list(target.display_names.values())
        head["confidence"] = f"{column_prefix(contract, target)}confidence"
    return head


def _limits(rate: float) -> dict[str, object]:
    """Returns the numbers of `phone/status.js`."""
    return {
        "largest": status.LARGEST,
        "largeShare": status.LARGE_SHARE,
        "zero": status.ZERO,
        "zeroShare": status.ZERO_SHARE,
        "weightless": status.WEIGHTLESS,
        "movingDeviation": status.MOVING_DEVIATION,
        "hour": stillness.HOUR,
        "stillDeviation": stillness.STILL_DEVIATION,
        "stillRange": stillness.STILL_RANGE,
        "quiet": stillness.QUIET,
        "parts": stillness.PARTS,
        "partRows": stillness.part_rows(rate),
        "shortRules": [
            rule._asdict() | {"fast": rule.fast if isfinite(rule.fast) else None}
            for rule in stillness.SHORT_RULES
        ],
    }
