"""The `fedwear` command. Each command imports what it needs when it runs, so that help is quick."""

import sys

import typer

from fedwear.cli import (
    audit,
    budget,
    compare,
    data,
    device,
    export,
    helper,
    personalize,
    predict,
    serve,
    server,
    simulate,
    sweep,
)
from fedwear_common.errors import InputError, StudyError

app = typer.Typer(
    help="Federated, private, self-supervised learning for wearable sensors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(simulate.simulate)
app.command()(sweep.sweep)
app.command()(compare.compare)
app.command()(predict.predict)
app.command()(predict.summarize)
app.command()(predict.embed)
app.command()(personalize.personalize)
app.command()(export.export)
app.command()(serve.serve)
app.command()(audit.audit)
app.add_typer(data.app, name="data")
app.add_typer(budget.app, name="budget")
app.add_typer(server.app, name="server")
app.add_typer(device.app, name="device")
app.add_typer(helper.app, name="helper")


def main() -> None:
    try:
        app(prog_name="fedwear")
    except (InputError, StudyError, OSError) as error:
        print(f"fedwear: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        remedy = "An install for bundles runs predict, summarize and serve; install all of fedwear."
        sys.exit(f"fedwear: this needs {error.name}. {remedy}")
