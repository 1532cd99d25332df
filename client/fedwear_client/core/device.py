"""One subject's device: it checks an instruction, pays for it, and only then computes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedwear_client.core.admission import Order
from fedwear_client.core.backend import Backend, Units
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import Policy
from fedwear_client.core.release import release
from fedwear_common.errors import InputError, Refusal
from fedwear_common.privacy.mechanism import MAX_SEGMENTS
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation.masker import Masker
from fedwear_common.protocol.secure_aggregation.roster import Roster

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    """With `counts_plain`, the ledger also takes each answer without noise, and limits own scores.

    A simulated device has no ledger for those: its policy is made to fit its one study.
    """

    subject: str
    backend: Backend
    policy: Policy
    ledger: Ledger
    identity: bytes
    roster: Roster
    counts_plain: bool = False

    def answer(
        self, request: Request, state: bytes, unpack: Callable[[bytes], Order] = Order.unpack
    ) -> tuple[Response, bytes]:
        """The response, and the state for the next request. An error leaves as a fixed code."""
        masker = Masker(self.subject, self.identity, self.roster, state)
        try:
            if note := request.notes[self.subject]:
                masker.accept(note)
            response = Response()
            if self.subject in request.contributors:
                response = self._contribute(unpack(request.instruction), masker)
            return response.replace(
                notes={self.subject: masker.reply() if note else b""}
            ), masker.state
        except Refusal as refusal:
            log.warning("%s refuses: %s", self.subject, refusal)
            code = refusal.code
        except Exception as error:
            log.exception("%s cannot answer", self.subject)
            code = "bad_data" if isinstance(error, InputError) else "failed"
        # No keys outlive a refusal, so a device that sent no vector cannot vouch for a sum.
        return Response(refusals={self.subject: code}), b""

    def check_scores(self, wanted: int) -> None:
        """Refuses unless the owner's consent covers this many more of their own scores."""
        most = self.policy.most_scores
        if wanted and self.ledger.count_plain(own_score=True) + wanted > most:
            raise Refusal("budget", f"it would take the shared scores past most_scores = {most}")

    def _contribute(self, order: Order, masker: Masker) -> Response:
        instruction, mechanism = order.instruction, order.mechanism
        log.info("Asked for %s in the stage %r.", instruction.task.kind, instruction.stage)
        self.policy.admit(instruction)
        self.backend.check(instruction)
        mask = None
        if instruction.disclosure == "masked":
            mask = masker.take_mask(instruction.cohort, order.digest)

        if instruction.noise is None:
            own_score = instruction.disclosure == "individual"
            if self.counts_plain:
                self.check_scores(int(own_score))
                self.ledger.note_plain(own_score=own_score)
            vector = release(self.backend.compute(instruction), mechanism, mask)
            if own_score:
                return Response(individual={self.subject: vector})
            return Response(total=vector)

        segments = self._count_segments(order) if mechanism.by_segment else 0
        event = mechanism.event(instruction.stage, segments, instruction.segment_seconds)
        event = event.on_clock(instruction.spec.contract)
        budget = self.policy.epsilon if self.policy.private else np.inf
        self.ledger.charge(event, self.policy.guarantee, budget, instruction.noise.planned_steps)
        nothing: Units = iter(())
        try:
            usable = segments or not mechanism.by_segment
            vector = release(
                self.backend.compute(instruction) if usable else nothing, mechanism, mask
            )
        except Exception:
            # Whether computing fails may depend on the data, so it must not show.
            log.exception("%s has nothing usable, and sends noise alone", self.subject)
            vector = release(nothing, mechanism, mask)
        public = {self.subject: segments} if mechanism.by_segment else {}
        return Response(total=vector, segments=public)

    def _count_segments(self, order: Order) -> int:
        """Public: it follows from when the subject recorded."""
        try:
            segments = self.backend.count_segments(order.instruction)
        except InputError:
            log.exception("%s has no readable recording", self.subject)
            return 0
        if segments > MAX_SEGMENTS:
            raise Refusal("policy", f"a device holds at most {MAX_SEGMENTS} segments")
        return segments
