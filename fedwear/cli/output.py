"""Prints a command's result for a person, or with `--json` for a script."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fedwear_common.record import Record

R = TypeVar("R", bound="Record")
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def print_result(result: R, render: Callable[[R], "RenderableType"], *, json: bool) -> None:
    from rich.console import Console

    if json:
        print(result.model_dump_json(indent=2))
    else:
        Console(highlight=False).print(render(result))
