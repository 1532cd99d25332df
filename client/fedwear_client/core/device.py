"""One subject's device: it admits an instruction, pays for it, and only then computes."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fedwear_client.core.admission import ReceivedInstruction, SensorCoverage, refuse_singling_out
from fedwear_client.core.backend import Backend
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.outbox import Outbox
from fedwear_client.core.policy import Policy
from fedwear_client.core.release import Masking, release
from fedwear_common.errors import InputError, Refusal
from fedwear_common.privacy.events import Event
from fedwear_common.privacy.mechanism import MAX_SEGMENTS
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation.masker import Masker
from fedwear_common.protocol.secure_aggregation.masks import apply_masks
from fedwear_common.protocol.secure_aggregation.notes import KEY_BYTES
from fedwear_common.protocol.secure_aggregation.roster import Roster
from fedwear_common.protocol.secure_aggregation.sealing import seal_mask
from fedwear_common.signals.sensors import Preparation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    """A device answers the server's requests for one subject.

    Attributes:
        identity: Its raw Ed25519 private key.
        roster: The peers with which it shares masks.
        deployed: It belongs to a real person. It then keeps answers without noise in its ledger
            too, runs only the plug-ins that its policy lists, refuses to be singled out, and
            declines a study that its recordings cannot serve. A simulated device's policy is made
            to fit its one study, whose recordings were read beforehand.
        helper_key: The public key of the helper that its owner approved, if any.
        outbox: The file for its last answer to a round with a helper.
    """

    subject: str
    backend: Backend
    policy: Policy
    ledger: Ledger
    identity: bytes
    roster: Roster
    deployed: bool = False
    helper_key: bytes | None = None
    outbox: Path | None = None
    _coverages: dict[Preparation, SensorCoverage] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def answer(
        self,
        request: Request,
        state: bytes,
        unpack: Callable[[bytes], ReceivedInstruction] = ReceivedInstruction.unpack,
    ) -> tuple[Response, bytes]:
        """Returns the response, and the state for the next request. An error leaves as a code.

        Args:
            request: It must have a note for this subject, which may be empty.
            state: What the previous call returned, or b"". It holds keys, so keep it in memory.
            unpack: A host of many subjects passes a cached one.
        """
        masker = Masker(self.subject, self.identity, self.roster, state)
        try:
            if note := request.notes[self.subject]:
                masker.accept(note)
            response = Response()
            if request.asks(self.subject):
                response = self._contribute(unpack(request.instruction), masker)
            if not response.notes:
                response = response.replace(notes={self.subject: masker.reply() if note else b""})
            return response, masker.state
        except Refusal as refusal:
            log.warning("%s refuses: %s", self.subject, refusal)
            code = refusal.code
        except Exception as error:
            log.exception("%s cannot answer", self.subject)
            code = "bad_data" if isinstance(error, InputError) else "failed"
        # No keys outlive a refusal, so a device that sent no vector cannot vouch for a sum.
        return Response(refusals={self.subject: code}), b""

    def check(
        self, instruction: Instruction, events: Sequence[Event] = (), scores: int = 0
    ) -> None:
        """Refuses a study that this device would cut short. It costs nothing and records nothing.

        Args:
            instruction: One like those to come. Its weights are not needed.
            events: The most that the study will charge.
            scores: How many exact scores it will ask for.
        """
        self._admit(instruction)
        self.ledger.events()
        if scores:
            self.ledger.check_scores(scores, self.policy.most_scores)
        if instruction.noise:
            self.ledger.check_charges(events, self.policy.guarantee, self.policy.budget)
        self._coverages.clear()
        self.coverage(instruction).require_window(instruction)

    def coverage(self, instruction: Instruction) -> SensorCoverage:
        """Returns what is public about the recordings that this instruction would use."""
        preparation = instruction.preparation
        if preparation not in self._coverages:
            self._coverages.clear()
            self._coverages[preparation] = SensorCoverage.read(self.backend.load, preparation)
        return self._coverages[preparation]

    def _admit(self, instruction: Instruction) -> None:
        self.policy.admit(instruction)
        if instruction.helper and self.helper_key is None:
            raise Refusal("unknown_peer", "the owner has approved no helper")
        if self.deployed:
            refuse_singling_out(instruction)
            self.policy.admit_plugins(instruction.plugins)

    def _contribute(self, received: ReceivedInstruction, masker: Masker) -> Response:
        instruction = received.instruction
        log.info("Asked for %s in the stage %r.", instruction.task.kind, instruction.stage)
        self._admit(instruction)
        self.backend.check(instruction)
        if self.deployed:
            self.coverage(instruction).require_window(instruction)
        if instruction.helper:
            return self._contribute_with_helper(received)
        if instruction.disclosure != "masked":
            return self._pay_and_release(received, None, {})
        mechanism = received.mechanism
        seeds = {part.surplus_from: os.urandom(KEY_BYTES) for part in mechanism.parts[1:]}
        mask = masker.take_mask(
            instruction.cohort,
            received.digest,
            mechanism.fewest,
            [*seeds.items()],
            mechanism.colluders,
        )
        return self._pay_and_release(received, mask, seeds)

    def _contribute_with_helper(self, received: ReceivedInstruction) -> Response:
        assert self.helper_key is not None
        outbox = Outbox(self.outbox) if self.outbox else None
        if outbox and (sent := outbox.find(received.digest)):
            return sent
        terms = received.instruction.helper_terms(received.digest)
        mask, seed = seal_mask(terms, self.subject, self.identity, self.helper_key)
        response = self._pay_and_release(received, partial(apply_masks, masks=[mask]), {})
        response = response.replace(notes={self.subject: seed.pack()})
        if outbox:
            outbox.store(received.digest, response)
        return response

    def _pay_and_release(
        self, received: ReceivedInstruction, mask: Masking | None, seeds: dict[int, bytes]
    ) -> Response:
        instruction, mechanism = received.instruction, received.mechanism
        if instruction.noise is None:
            own_score = instruction.disclosure == "individual"
            if self.deployed and own_score:
                self.ledger.note_score(self.policy.most_scores)
            elif self.deployed:
                self.ledger.note_plain()
            vector = release(self.backend.compute(instruction), mechanism, mask, seeds)
            if own_score:
                return Response(individual={self.subject: vector})
            return Response(total=vector, word_bytes=mechanism.word_bytes)

        segments, usable = self._count_segments(instruction) if mechanism.by_segment else (0, True)
        event = mechanism.event(instruction.stage, segments, instruction.segment_seconds)
        event = event.on_clock(instruction.spec.contract)
        planned = instruction.noise.planned_steps
        self.ledger.charge(event, self.policy.guarantee, self.policy.budget, planned)
        try:
            units = self.backend.compute(instruction) if usable else iter(())
            vector = release(units, mechanism, mask, seeds)
        except Exception:
            # Whether computing fails may depend on the data, so it must not show.
            log.exception("%s has nothing usable, and sends noise alone", self.subject)
            vector = release(iter(()), mechanism, mask, seeds)
        public = {self.subject: segments} if mechanism.by_segment else {}
        return Response(total=vector, segments=public)

    def _count_segments(self, instruction: Instruction) -> tuple[int, bool]:
        """Returns the size of the public grid, and whether there is anything to compute on."""
        try:
            segments = self.backend.count_segments(instruction)
            usable = segments > 0
        except Exception:
            # The fault may lie in the labels that the server asked for, so it must not show.
            log.exception("%s has nothing usable, and sends noise alone", self.subject)
            segments, usable = self.coverage(instruction).stretches, False
        if segments > MAX_SEGMENTS:
            raise Refusal("policy", f"a device holds at most {MAX_SEGMENTS} segments")
        return segments, usable
