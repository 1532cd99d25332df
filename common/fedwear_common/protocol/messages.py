"""What travels between the server and a node, which hosts one subject or many."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedwear_common.errors import RefusalCode
from fedwear_common.protocol.words import FULL_WORD, pack_words, unpack_words
from fedwear_common.record import Record


class Request(Record):
    """A request addresses everyone in `notes`. Only `contributors` get the packed `Instruction`."""

    notes: dict[str, bytes]
    contributors: tuple[str, ...] = ()
    instruction: bytes = b""

    def asks(self, subject: str) -> bool:
        """Returns whether this subject is to answer the instruction."""
        return subject in self._asked

    @cached_property
    def _asked(self) -> frozenset[str]:
        return frozenset(self.contributors)

    def only(self, subjects: Collection[str]) -> "Request":
        """Returns the part for these subjects. Its size does not depend on the others."""
        notes = {subject: self.notes[subject] for subject in subjects}
        asked = tuple(filter(self.asks, notes))
        return Request(
            notes=notes, contributors=asked, instruction=self.instruction if asked else b""
        )


class Response(Record):
    """A response holds everything that leaves a device in a round.

    Attributes:
        notes: The keys, shares or sealed seed of each subject that did not refuse.
        refusals: A fixed code from each subject that did.
        total: The sum of those contributors' vectors, as little-endian words.
        word_bytes: The length of those words.
        individual: Each subject's own vector, where its policy shares its score.
        segments: The size of each subject's public grid, under the segment unit.
    """

    notes: dict[str, bytes] = {}
    refusals: dict[str, RefusalCode] = {}
    total: bytes = b""
    word_bytes: int = Field(default=FULL_WORD, ge=1, le=FULL_WORD)
    individual: dict[str, bytes] = {}
    segments: dict[str, int] = {}

    @property
    def words(self) -> NDArray[np.uint64]:
        """The total, of shape (dimension,). Only the low `word_bytes` of each value count."""
        return unpack_words(self.total, self.word_bytes)


Link = Callable[[Request], Iterable[Response]]
"""Carries a request to the nodes of its subjects. Whoever is missing from the answers is absent."""


def combine(responses: Iterable[Response]) -> Response:
    """Joins the answers of distinct subjects. Memory stays at one vector."""
    whole, total, width = Response(), None, FULL_WORD
    for response in responses:
        whole.notes.update(response.notes)
        whole.refusals.update(response.refusals)
        whole.individual.update(response.individual)
        whole.segments.update(response.segments)
        if response.total:
            vector, width = response.words, response.word_bytes
            total = vector if total is None else np.add(total, vector, out=total)
    return (
        whole if total is None else whole.replace(total=pack_words(total, width), word_bytes=width)
    )
