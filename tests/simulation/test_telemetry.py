"""Installing fedwear switches Flower's outside calls off, before `flwr run` can make them."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
SWITCHES = ("FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_UPDATE_CHECK", "RAY_USAGE_STATS_ENABLED")


def test_the_installed_start_up_file_switches_telemetry_off(tmp_path):
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for source, name in wheel["targets"]["wheel"]["force-include"].items():
        if name.endswith(".pth"):
            shutil.copy(ROOT / source, tmp_path / name)
    program = (
        f"import os, site; site.addsitedir({str(tmp_path)!r}); print(*map(os.getenv, {SWITCHES}))"
    )
    clean = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    for asked, expected in [({}, "0 1 0"), ({SWITCHES[0]: "1"}, "1 1 0")]:
        said = subprocess.check_output([sys.executable, "-S", "-c", program], env=clean | asked)
        assert said.decode().strip() == expected
