"""`fedwear budget plan` and `show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from fedwear.cli import options
from fedwear_common.errors import InputError

app = Typer(help="Plan and review privacy budgets.", no_args_is_help=True)

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Subjects = Annotated[
    int | None,
    Option(min=1, max=1_000_000, metavar="N", help="Plan for N training subjects, with no data."),
]


@app.command()
def plan(
    context: Context,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    unit: options.Unit = None,
    trust: options.Trust = None,
    subjects: Subjects = None,
    data: options.Data = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.Sensors = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    test_subjects: options.TestSubjects = None,
    validation_subjects: options.ValidationSubjects = None,
    folds: options.Folds = None,
    from_run: options.FromRun = None,
    json: Json = False,
) -> None:
    """Show how a study would spend a budget. Nothing is run, written or downloaded."""
    if subjects and (data, test_subjects, validation_subjects, folds) != (None,) * 4:
        raise InputError(
            "--subjects counts training subjects in place of data. Leave it out, or leave out "
            "--data, --folds, --test-subjects and --validation-subjects."
        )
    from rich.console import Console

    from fedwear.budget import plan as planning

    planned = planning.plan(options.chosen(context), subjects)
    if json:
        print(planned.model_dump_json(indent=2, exclude={"subjects"}))
    else:
        Console().print(planning.render(planned))


@app.command()
def show(
    path: Annotated[Path, Argument(help="A run folder, a device's folder or a ledger file.")],
    json: Json = False,
) -> None:
    """Show what a run or a device has spent, derived again from its events."""
    from rich.console import Console

    from fedwear.budget.account import account, render

    spent = account(path)
    if json:
        print(spent.model_dump_json(indent=2))
    else:
        Console().print(render(spent))
