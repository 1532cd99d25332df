"""From Flower's run config to what the user chose."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedwear_common.errors import InputError
from fedwear_common.settings.options import OPTIONS, chosen_settings
from fedwear_common.settings.recipes import Layer

_UNKNOWN = "The folder and the environment of your `flwr run` are unknown"
_STREAM = "or run with --stream, one command at a time."


@dataclass(frozen=True)
class Choice:
    settings: Layer
    out: Path | None
    resume: bool

    @classmethod
    def read(cls, run_config: Mapping[str, object], *, at_home: bool) -> Self:
        """Reads a run config. Its paths must be absolute unless this is the user's own folder."""
        given = {name: value for name, value in run_config.items() if value != ""}
        texts = {name: str(given[name]) for name in ("out", "config") if name in given}
        if not at_home:
            _require_absolute("config", texts.get("config"))
        if not isinstance(resume := given.get("resume", False), bool):
            raise InputError(f"resume={resume!r}: write resume=true or resume=false.")
        try:
            overrides = shlex.split(str(given.get("set", "")))
        except ValueError as error:
            raise InputError(f"set: {error}. Write set='section.key=value ...'.") from error
        paths = {name: Path(text).expanduser() for name, text in texts.items()}
        options = {name: given.get(name) for name in OPTIONS}
        settings = chosen_settings(options, paths.get("config"), overrides)
        if not at_home:
            data, earlier = settings.get("data.source"), settings.get("initial.run")
            if not (data and "out" in texts):
                raise InputError(f"{_UNKNOWN}. Give data and out as absolute paths, {_STREAM}")
            _require_absolute("out", texts["out"])
            _require_absolute("from_run", earlier)
            if data != "motionsense" and str(data).partition(":")[0] != "synthetic":
                _require_absolute("data", data)
        return cls(settings, paths.get("out"), resume)


def _require_absolute(name: str, path: object) -> None:
    if path and not Path(str(path)).is_absolute():
        raise InputError(f"{name}='{path}': {_UNKNOWN}. Give an absolute path, {_STREAM}")
