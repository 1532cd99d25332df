"""The flags that describe a study, shared by every command that plans or runs one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

if TYPE_CHECKING:
    from fedwear_common.settings.recipes import Layer

DataOption = Annotated[
    str | None,
    Option(
        metavar="NAME|PATH",
        help="motionsense, synthetic[:N], a folder or a zip. Else FEDWEAR_DATA.",
    ),
]
Out = Annotated[
    Path | None, Option(metavar="RUN", help="The run folder. Default: a new one in runs/.")
]
Recipe = Annotated[
    str | None, Option(metavar="NAME", help="fast (default), paper, multimodal or student.")
]
ConfigFile = Annotated[Path | None, Option(metavar="TOML", help="A file of settings.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. May be repeated.")
]
SensorsOption = Annotated[
    str | None, Option(metavar="LIST", help="Sensors' names, as in acc,gyro.")
]
Seed = Annotated[int | None, Option(help="Fixes the initial model and non-private training.")]
LabelFraction = Annotated[float | None, Option(help="The share of training labels to keep.")]
TestSubjects = Annotated[str | None, Option(metavar="LIST|none", help="Held out and scored.")]
ValidationSubjects = Annotated[
    str | None, Option(metavar="LIST", help="Held out to choose the model.")
]
Folds = Annotated[int | None, Option(help="Test every subject once, in this many folds.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run at --out.")]
FromRun = Annotated[Path | None, Option("--from", metavar="RUN", help="Start from its encoder.")]
Epsilon = Annotated[float | None, Option(help="The whole privacy budget of the run.")]
Delta = Annotated[float | None, Option(help="Default: 1e-5.")]
UnitOption = Annotated[str | None, Option(metavar="subject|segment", help="What epsilon hides.")]
TrustOption = Annotated[str | None, Option(metavar="distributed|local", help="Who adds the noise.")]
Listen = Annotated[str | None, Option(metavar="IP", help="Default: all interfaces.")]


def chosen(context: Context) -> "Layer":
    """Returns the settings that a command's flags give. They bear the names in `OPTIONS`."""
    from fedwear_common.settings.options import OPTIONS, chosen_settings

    given = context.params
    options = {name: value for name, value in given.items() if name in OPTIONS}
    return chosen_settings(options, given.get("config"), given.get("overrides") or ())
