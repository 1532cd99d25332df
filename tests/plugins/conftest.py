"""Installs plug-ins as pip would: a module on the path, and its entry points beside it."""

import shutil
import tomllib
from pathlib import Path

import pytest

from docs.manual import blocks
from fedwear_common import plugins
from study.conftest import study  # noqa: F401

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "own_encoder"
SPECIMENS = {
    "encoders": "convolutions Attention TimeFirst batch_norm centred detached unpooled missing",
    "views": "quieter mixup",
    "objectives": "constant",
}


@pytest.fixture(scope="package", autouse=True)
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    for module in EXAMPLE / "own_encoder.py", HERE / "specimen_plugins.py":
        shutil.copy(module, site)
    shown = dict(reversed(list(blocks("docs/architecture.md"))))
    (site / "arrow.py").write_text(shown["python"])
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    groups |= tomllib.loads(shown["toml"])["project"]["entry-points"]
    for group, names in SPECIMENS.items():
        own = {name.lower(): f"specimen_plugins:{name}" for name in names.split()}
        groups.setdefault(f"fedwear.{group}", {}).update(own)
    (info := site / "specimens-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: specimens\nVersion: 1\n")
    sections = (
        f"[{group}]\n" + "".join(f"{name} = {path}\n" for name, path in entries.items())
        for group, entries in groups.items()
    )
    (info / "entry_points.txt").write_text("".join(sections))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        plugins.installed.cache_clear()
        yield site
    plugins.installed.cache_clear()
