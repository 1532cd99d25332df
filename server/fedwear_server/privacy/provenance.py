"""What a study's model has cost each subject, from the server's record of charges."""

from collections import Counter, defaultdict

from fedwear_common.learning.model_file import Provenance
from fedwear_common.privacy.events import Event, merge
from fedwear_common.privacy.mechanism import MAX_SEGMENTS, count_groups
from fedwear_server.study.checkpoint import Charge, Checkpoint
from fedwear_server.study.design import Design


def _charged(charge: Charge, segments: int) -> Event:
    """The server records a charge before it knows the device's segments."""
    if charge.event.unit == "subject":
        return charge.event
    groups = count_groups(segments, charge.event.sample_rate, charge.group)
    return charge.event.replace(segments=segments, groups=groups if charge.event.groups else 0)


def provenance(design: Design, state: Checkpoint, *, synthetic: bool) -> Provenance:
    charges: defaultdict[str, Counter[Charge]] = defaultdict(Counter)
    for charge in state.charges:
        anonymous = charge.replace(cohort=())
        for subject in charge.cohort:
            charges[subject][anonymous] += 1
    subjects = dict(design.inherited)
    for subject in design.split.train:
        # A subject whose every answer was lost may still have sent them, from any size of grid.
        segments = state.segments.get(subject, MAX_SEGMENTS)
        own = [
            _charged(charge, segments).on_clock(design.spec.contract).replace(steps=count)
            for charge, count in charges[subject].items()
        ]
        subjects[subject] = merge([*subjects.get(subject, ()), *own])
    if not design.private:  # Validation subjects have a say in which model is kept.
        subjects = dict.fromkeys(design.split.validation, ()) | subjects
    return Provenance(synthetic=synthetic, private=design.private, subjects=subjects)
