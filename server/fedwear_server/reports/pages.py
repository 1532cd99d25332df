"""HTML pages: each is one file that needs no network and runs no script."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedwear_common.errors import InputError
from fedwear_server.reports import charts, privacy, wording


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"charts": charts, "words": wording, "spending": privacy}
    return environment


def page(name: str, /, **values: object) -> str:
    """Renders the template of that name."""
    return _environment().get_template(f"{name}.html.jinja").render(values)


def save_page(file: Path, html: str) -> None:
    """Writes a page that the user asked for by `--page`, and never over another file."""
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(html)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Name a new file as --page.") from error


def check_new(file: Path) -> None:
    """Refuses, before any long work, a page that could not then be saved."""
    save_page(file, "")
    file.unlink()
