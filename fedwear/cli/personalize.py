"""`fedwear personalize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def personalize(
    model: Annotated[Path, Argument(help="A run folder or a bundle.")],
    data: Annotated[Path, Argument(help="One person's labelled recordings.")],
    out: Annotated[Path, Option(help="A new folder for their model.")],
) -> None:
    """Adapt a model's activity head to one person, on their own device."""
    from fedwear import personalising

    done = personalising.personalize(model, data, out)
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
