"""Several faults in users' files, gathered so that one pass can show them all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fedwear_common.errors import InputError

_MOST_LISTED = 10_000


class SeveralProblems(InputError):
    """It reads as the first of its `messages`."""

    def __init__(self, messages: Sequence[str]) -> None:
        super().__init__(messages[0])
        self.messages = tuple(messages)

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (self.messages[0],)


class ProblemList:
    """The messages of the InputErrors met so far, without repeats."""

    def __init__(self) -> None:
        self._seen: dict[str, None] = {}

    @property
    def messages(self) -> list[str]:
        return list(self._seen)

    def add(self, error: InputError) -> None:
        found = error.messages if isinstance(error, SeveralProblems) else [str(error)]
        if len(self._seen) < _MOST_LISTED:
            self._seen |= dict.fromkeys(found)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Notes an InputError in its block, and goes on after the block."""
        try:
            yield
        except InputError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self.messages:
            raise SeveralProblems(self.messages)


def fault(error: InputError, forgiven: ProblemList | None) -> None:
    """Raises the error, unless there is a list of `forgiven` ones to note it in."""
    if forgiven is None:
        raise error
    forgiven.add(error)
