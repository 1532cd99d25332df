"""The targets that are known by name. Any other takes its kind from its labels or the settings."""

from fedwear_common.targets.kinds import Kind

ACTIVITY, FATIGUE = "activity", "fatigue"

PRESETS: dict[str, Kind] = {ACTIVITY: "classification", FATIGUE: "regression"}

COLUMN_SPELLINGS = {
    ACTIVITY: "activitylabel activityname label labels class activityid",
    FATIGUE: "fatiguescore fatiguelevel",
}
"""The other names of the presets' columns, without case or punctuation."""

SHORT_SETTINGS = {
    "data.classes": f"targets.{ACTIVITY}.classes",
    **{
        f"{FATIGUE}.{key}": f"targets.{FATIGUE}.{key}"
        for key in ("window", "cutoff", "range", "hidden")
    },
}
"""The shorter names that the presets' settings also go by."""


def target_order(name: str) -> tuple[int, str]:
    """Is a sort key that puts the presets first, and the others in alphabetical order."""
    return (list(PRESETS).index(name) if name in PRESETS else len(PRESETS)), name
