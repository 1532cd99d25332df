"""Fetches onnxruntime-web once, with the user's own npm, and verifies it."""

import base64
import hashlib
import subprocess
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from fedwear_common.storage import cache_folder, write_atomically

VERSION = "1.31.1"
SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
ARCHIVE = f"onnxruntime-web-{VERSION}.tgz"
# Some web servers do not know `.mjs`, and browsers refuse a module of the wrong type.
_MEMBERS = {
    "package/dist/ort.wasm.bundle.min.mjs": "ort.js",
    "package/dist/ort-wasm-simd-threaded.wasm": "ort.wasm",
}
_TIMEOUT_SECONDS = 180


class Unavailable(Exception):
    """The runtime cannot be had. The message gives the cause and the remedy."""


def web_runtime() -> dict[str, bytes]:
    """Returns the runtime's files under the names that the page gives them."""
    with tarfile.open(fileobj=BytesIO(archive()), mode="r|gz") as packed:
        return {
            _MEMBERS[member.name]: file.read()
            for member in packed
            if member.name in _MEMBERS and (file := packed.extractfile(member))
        }


def archive() -> bytes:
    cached = cache_folder() / ARCHIVE
    if cached.is_file() and _is_genuine(content := cached.read_bytes()):
        return content
    if not _is_genuine(content := _fetch(cached)):
        raise Unavailable(f"npm's {ARCHIVE} does not match its pinned checksum. Check the registry")
    write_atomically(cached, content)
    return content


def _is_genuine(content: bytes) -> bool:
    return base64.b64encode(hashlib.sha512(content).digest()).decode() == SHA512


def _fetch(cached: Path) -> bytes:
    package = f"onnxruntime-web@{VERSION}"
    quietly = "--ignore-scripts", "--no-update-notifier", "--loglevel=error", "--fetch-retries=0"
    with TemporaryDirectory() as folder:
        try:
            command = ["npm", "pack", package, "--prefer-offline", "--pack-destination", folder]
            subprocess.run(
                [*command, *quietly], capture_output=True, check=True, timeout=_TIMEOUT_SECONDS
            )
            return Path(folder, ARCHIVE).read_bytes()
        except subprocess.CalledProcessError as error:
            cause = error.stderr.decode(errors="replace").strip().partition("\n")[0]
        except subprocess.TimeoutExpired:
            cause = f"it took over {_TIMEOUT_SECONDS} s"
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
    raise Unavailable(
        f"npm could not fetch onnxruntime-web ({cause}). Put that right, or copy the result of "
        f"`npm pack {package}` to {cached.parent}, and export again"
    )
