"""HTML pages: each is one file that needs no network and runs no script."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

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
