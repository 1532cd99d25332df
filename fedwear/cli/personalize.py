"""`fedwear personalize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedwear.cli.reading import DeviceText, ModelPath, TimezoneName, UnitsText


def personalize(
    model: ModelPath,
    data: Annotated[Path, Argument(help="One person's labelled recordings.")],
    out: Annotated[Path, Option(help="A new folder for their model.")],
    target: Annotated[
        str | None, Option(metavar="NAME", help="Default: the first classification with labels.")
    ] = None,
    timezone: TimezoneName = None,
    units: UnitsText = None,
    device: DeviceText = None,
) -> None:
    """Adapt a model's classification head to one person, on their own device."""
    from fedwear import personalising

    done = personalising.personalize(
        model, data, out, target=target, timezone=timezone, units=units, device=device
    )
    print("Adapted:", ", ".join(f"{name!r} ({n} windows)" for name, n in done.windows.items()))
    if done.kept:
        print("Kept as they were:", ", ".join(map(repr, done.kept)))
    if done.unknown:
        print(
            "Passed over, since the model does not know them:", ", ".join(map(repr, done.unknown))
        )
    if done.synthetic:
        print("The shared model was trained on synthetic data.")
    print("This model holds one person's data and has no epsilon. Keep it on their device.")
    print(done.folder)
