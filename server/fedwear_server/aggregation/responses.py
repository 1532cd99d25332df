"""Sending one instruction, and checking that what comes back fits it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set

from fedwear_common.errors import RefusalCode
from fedwear_common.privacy.mechanism import MAX_SEGMENTS
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Link, Request, Response, combine

MEANINGS: dict[RefusalCode, str] = {
    "budget": "had too little privacy budget left",
    "policy": "refused under their policy",
    "unmasked": "refused to answer without masks",
    "small_cohort": "found the cohort too small",
    "unknown_peer": "did not know a peer",
    "protocol": "could not follow the message",
    "no_keys": "had restarted",
    "ledger": "could not use their ledger",
    "not_finite": "computed values that are not finite (lower the learning rate)",
    "bad_data": "could not read their recordings",
    "failed": "failed (see their logs)",
    "version": "spoke another protocol version",
    "sensor": "had no recording of the study's sensors that is a window long",
}

BeforeAsking = Callable[[tuple[str, ...]], None]
"""Is told everyone asked so far in a round, each time before the instruction goes to more."""


class Inbox:
    """Keeps what is public about one round. A response that does not fit counts as absent.

    Attributes:
        packed: The instruction as devices get it.
        asked: Those who were sent it, in order.
        refusals: Each subject's first refusal.
        segments: Each contributor's number of segments, under the segment unit.
    """

    def __init__(self, instruction: Instruction, before_asking: BeforeAsking | None = None) -> None:
        self._before_asking = before_asking
        self._word_bytes = instruction.mechanism.word_bytes
        self._size = self._word_bytes * instruction.dimension
        self._individual = instruction.disclosure == "individual"
        self.packed = instruction.for_devices()
        self.asked: dict[str, None] = {}
        self.refusals: dict[str, RefusalCode] = {}
        self.segments: dict[str, int] = {}
        self._awaited: set[str] = set()

    @property
    def absent(self) -> frozenset[str]:
        """Those who did not answer their last note, or refused for more than a restart."""
        refused = (subject for subject, code in self.refusals.items() if code != "no_keys")
        return frozenset([*self._awaited, *refused])

    def note_asked(self, subjects: Iterable[str]) -> None:
        """Counts these subjects among those who were sent the instruction."""
        known = len(self.asked)
        self.asked |= dict.fromkeys(subjects)
        if self._before_asking and len(self.asked) > known:
            self._before_asking(tuple(self.asked))

    def request(self, notes: Mapping[str, bytes], contributors: Collection[str]) -> Request:
        """Returns a request that carries these notes, and the instruction to the contributors."""
        self.note_asked(contributors)
        self._awaited.update(notes)
        instruction = self.packed if contributors else b""
        return Request(notes=dict(notes), contributors=tuple(contributors), instruction=instruction)

    def exchange(
        self, link: Link, notes: Mapping[str, bytes], contributors: Collection[str]
    ) -> Response:
        """Sends one request, and returns the responses that fit it as one."""
        request, waiting, asked = self.request(notes, contributors), set(notes), set(contributors)

        def fitting() -> Iterator[Response]:
            for response in link(request):
                named = response.notes.keys() | response.refusals
                if named <= waiting and self.accept(response, asked):
                    waiting.difference_update(named)
                    yield response

        return combine(fitting())

    def accept(self, response: Response, contributors: Set[str]) -> bool:
        """Returns whether a response has the vectors that it should, and if so takes note of it."""
        gave = {subject for subject in response.notes if subject in contributors}
        singles = gave if self._individual else set()
        fits = (
            len(response.total) == (self._size if gave - singles else 0)
            and (response.word_bytes == self._word_bytes or not response.total)
            and response.individual.keys() == singles
            and all(len(vector) == self._size for vector in response.individual.values())
            and all(s in gave and 0 <= n <= MAX_SEGMENTS for s, n in response.segments.items())
        )
        if fits:
            for subject, code in response.refusals.items():
                self.refusals.setdefault(subject, code)
            self.segments |= response.segments
            self._awaited.difference_update(response.notes, response.refusals)
        return fits

    def causes(self) -> list[str]:
        """Returns the refusals in words, the commonest first."""
        counted = Counter(self.refusals.values()).most_common()
        return [f"{count} {MEANINGS[code]}" for code, count in counted]
