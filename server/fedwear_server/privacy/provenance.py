"""What a study's model has cost each subject, from the server's record of charges."""

from collections import Counter, defaultdict
from functools import cache

from fedwear_common.learning.model_file import Provenance
from fedwear_common.names import natural
from fedwear_common.privacy.events import Event, merge
from fedwear_common.privacy.mechanism import MAX_SEGMENTS, count_groups
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.design import Design
from fedwear_server.study.history import Charge


def _charged(charge: Charge, segments: int) -> Event:
    """Completes a charge's event, which was recorded before the device gave its segment count."""
    if charge.event.unit == "subject":
        return charge.event
    groups = count_groups(segments, charge.event.sample_rate, charge.group)
    return charge.event.replace(segments=segments, groups=groups if charge.event.groups else 0)


def provenance(design: Design, state: Checkpoint, *, synthetic: bool) -> Provenance:
    """Returns who was asked to train a study's model, and the events that each was charged."""
    kinds: dict[Charge, int] = {}
    charges: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for charge in state.charges:
        kind = kinds.setdefault(charge.replace(cohort=()), len(kinds))
        for subject in charge.cohort:
            charges[subject][kind] += 1
    by_index, contract = list(kinds), design.spec.contract

    @cache  # Most subjects have the same history.
    def history(
        earlier: tuple[Event, ...], counts: tuple[tuple[int, int], ...], segments: int
    ) -> tuple[Event, ...]:
        own = (
            _charged(by_index[k], segments).on_clock(contract).replace(steps=n) for k, n in counts
        )
        return merge([*earlier, *own])

    # A checkpoint of format 1 without DP does not record who was asked.
    asked = sorted({*charges, *state.asked} or design.split.train, key=natural)
    subjects = dict(design.inherited)
    for subject in asked:
        # A subject whose every answer was lost may still have sent them, from any size of grid.
        segments = state.segments.get(subject, MAX_SEGMENTS)
        counts = tuple(charges[subject].items())
        subjects[subject] = history(subjects.get(subject, ()), counts, segments)
    if not design.private:  # Validation subjects have a say in which model is kept.
        subjects = dict.fromkeys(design.split.validation, ()) | subjects
    earlier = design.initial[1] if design.initial else None
    return Provenance(
        synthetic=synthetic,
        private=design.private,
        subjects=subjects,
        asked=len(asked),
        declarations=earlier.declarations if earlier else (),
        public_sources=design.public_sources,
    )
