"""`fedwear budget plan`, `forecast` and `show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from fedwear.cli import options
from fedwear.cli.output import Json, print_result
from fedwear_common.errors import InputError

app = Typer(help="Plan and review privacy budgets.", no_args_is_help=True)

Page = Annotated[
    Path | None,
    Option(metavar="HTML", help="Also write a page for an ethics board, with no names or scores."),
]
SubjectsOption = Annotated[
    int | None,
    Option(min=1, max=1_000_000, metavar="N", help="Plan for N training subjects, with no data."),
]


@app.command()
def plan(
    context: Context,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    trust: options.TrustOption = None,
    subjects: SubjectsOption = None,
    data: options.DataOption = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.SensorsOption = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    test_subjects: options.TestSubjects = None,
    validation_subjects: options.ValidationSubjects = None,
    folds: options.Folds = None,
    from_run: options.FromRun = None,
    json: Json = False,
    page: Page = None,
) -> None:
    """Show how a study would spend a budget. Nothing is run or downloaded."""
    if subjects and (data, test_subjects, validation_subjects, folds) != (None,) * 4:
        raise InputError(
            "--subjects counts training subjects in place of data. Leave it out, or leave out "
            "--data, --folds, --test-subjects and --validation-subjects."
        )
    from fedwear.budget import plan as planning
    from fedwear_server.reports.board import board_page
    from fedwear_server.reports.pages import save_page

    planned, study = planning.plan(options.chosen(context), subjects)
    if page:
        save_page(page, board_page(planned, study, [planned.refusal] if planned.refusal else []))
    print_result(planned, planning.render, json=json)


@app.command()
def forecast(
    context: Context,
    data: options.DataOption = None,
    subjects: Annotated[
        str, Option(metavar="LIST", help="The numbers of training subjects to try.")
    ] = "20,50,200",
    budgets: Annotated[
        str, Option("--epsilon", metavar="LIST", help="The budgets to try.")
    ] = "1,8",
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    trust: options.TrustOption = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.SensorsOption = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    folds: options.Folds = None,
    json: Json = False,
    page: Annotated[Path | None, Option(metavar="HTML", help="Also write a chart.")] = None,
) -> None:
    """Show the score to expect for each number of people and epsilon, from pilot data."""
    from fedwear_server.reports.forecast import forecast_page, render
    from fedwear_server.reports.pages import check_new, save_page
    from fedwear_server.reports.terminal import TerminalProgress
    from fedwear_simulation.forecast import forecasting

    if page:
        check_new(page)
    found = forecasting.forecast(options.chosen(context), subjects, budgets, TerminalProgress())
    if page:
        save_page(page, forecast_page(found))
    print_result(found, render, json=json)


@app.command()
def show(
    path: Annotated[Path, Argument(help="A run folder, a device's folder or a ledger file.")],
    json: Json = False,
    page: Page = None,
) -> None:
    """Show what a run or a device has spent, derived again from its events."""
    from fedwear.budget.account import account, outline, render
    from fedwear_server.reports.board import board_page
    from fedwear_server.reports.pages import save_page

    spent = account(path)
    if page:
        save_page(page, board_page(spent, outline(path), spent.notes))
    print_result(spent, render, json=json)
