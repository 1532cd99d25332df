"""Encoders, objectives, views and formats that other packages add through entry points.

A setting, message or model file holds a plug-in's name and never an import path, so only code that
was installed on this machine can run.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from fedwear_common.errors import InputError

T = TypeVar("T")
Group = Literal["encoders", "objectives", "views", "formats"]
PluginName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


@cache
def installed(group: Group) -> dict[str, EntryPoint]:
    """Returns the entry points of the group `fedwear.GROUP` by name. It imports none of them."""
    return {entry.name: entry for entry in entry_points(group=f"fedwear.{group}")}


class Registry(Generic[T]):
    """The built-in entries of a group, and the installed ones, which load when first asked for.

    Args:
        built_in: fedwear's own entries. A plug-in cannot replace one.
        adapt: Makes an entry from the object that an entry point names.
    """

    def __init__(
        self, group: Group, built_in: Mapping[str, T], adapt: Callable[[Any], T] = lambda each: each
    ) -> None:
        self.group, self.built_in, self._adapt = group, built_in, adapt
        self._loaded: dict[str, T] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.built_in, *installed(self.group)]))

    def __getitem__(self, name: str) -> T:
        """Raises InputError if there is no such entry, or if its code cannot be imported."""
        if name in self.built_in:
            return self.built_in[name]
        if name not in self._loaded:
            self._loaded[name] = self._adapt(self._load(name))
        return self._loaded[name]

    def _load(self, name: str) -> object:
        if (entry := installed(self.group).get(name)) is None:
            raise InputError(
                f"{name!r} is not among the {self.group}: {', '.join(self)}. Choose one of those, "
                f"or install the package that adds it to fedwear.{self.group}."
            )
        try:
            return entry.load()
        except Exception as error:  # Importing runs the plug-in's own code.
            raise InputError(
                f"The plug-in {name!r} ({entry.value}) cannot be loaded: {error!r}. Reinstall it."
            ) from error
