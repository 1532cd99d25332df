"""A run's settings as text, for pages that get passed on."""

from collections.abc import Sequence
from pathlib import Path

from fedwear_common.settings.applicability import why_unread
from fedwear_common.settings.names import dotted
from fedwear_server.results.run_folder import Config


def shown_settings(config: Config) -> dict[str, str]:
    """Returns each setting that the run read, with no subject's name and no folder."""
    settings = config.settings
    values = dotted(settings.model_dump(exclude_none=True)) | {"data.source": config.origin.data}
    for role in ("test", "validation"):
        if named := getattr(settings.data, f"{role}_subjects"):
            values[f"data.{role}_subjects"] = f"{len(named)} by name"
    for name in values.keys() & {"initial.run", "model.public_file"}:
        values[name] = Path(str(values[name])).name
    return {
        name: _shown(value)
        for name, value in values.items()
        if (settings.privacy.epsilon or not name.startswith("privacy."))
        and not why_unread(name, settings)
    }


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ", ".join(map(_shown, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)
