"""What a study's model has cost each subject, from the server's record of charges."""

from collections import Counter, defaultdict

from fedwear_common.learning.model_file import Provenance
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
    charges: defaultdict[str, Counter[Charge]] = defaultdict(Counter)
    for charge in state.charges:
        anonymous = charge.replace(cohort=())
        for subject in charge.cohort:
            charges[subject][anonymous] += 1
    # A checkpoint of format 1 without DP does not record who was asked.
    recorded = set(charges or dict(state).get("asked") or design.split.train)
    asked = [subject for subject in design.split.train if subject in recorded]
    subjects = dict(design.inherited)
    for subject in asked:
        # A subject whose every answer was lost may still have sent them, from any size of grid.
        segments = state.segments.get(subject, MAX_SEGMENTS)
        own = [
            _charged(charge, segments).on_clock(design.spec.contract).replace(steps=count)
            for charge, count in charges[subject].items()
        ]
        subjects[subject] = merge([*subjects.get(subject, ()), *own])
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
