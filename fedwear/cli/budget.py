"""`fedwear budget plan` and `show`."""

import typer

app = typer.Typer(help="Plan and review privacy budgets.", no_args_is_help=True)
