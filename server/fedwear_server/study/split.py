"""Which subjects train, validate and test."""

from collections.abc import Sequence

from fedwear_common.errors import InputError
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.record import Record
from fedwear_common.settings.schema import Settings


class Split(Record):
    train: tuple[str, ...]
    validation: tuple[str, ...] = ()
    test: tuple[str, ...] = ()


def splits(settings: Settings, subjects: Sequence[str], usual: Sequence[str] | None) -> list[Split]:
    """Returns one split, or one for each fold. `subjects` is in natural order.

    `usual` is the data set's own test subjects; without any, every fifth subject is tested.
    """
    data, known = settings.data, set(subjects)
    named, validation = data.test_subjects or (), data.validation_subjects
    for subject in (*named, *validation):
        if subject not in known:
            shown = ", ".join(subjects[:30]) + (", ..." if len(subjects) > 30 else "")
            raise InputError(f"There is no subject {subject!r}. Choose among: {shown}.")
    if both := sorted(set(named) & set(validation)):
        raise InputError(f"Subject {both[0]!r} is named for both testing and validation. Pick one.")
    if data.folds:
        if data.folds > len(subjects):
            raise InputError(f"{len(subjects)} subjects cannot fill {data.folds} folds. Use fewer.")
        tests = [subjects[fold :: data.folds] for fold in range(data.folds)]
    elif data.test_subjects is not None:
        tests = [named]
    else:
        tests = [[s for s in usual or subjects[4::5] if s not in validation]]

    fewest = MIN_COHORT if settings.federation.secure_sum else 1
    made = []
    for test in tests:
        held, tested = {*test, *validation}, set(test)
        train = tuple(subject for subject in subjects if subject not in held)
        if len(train) < fewest:
            raise InputError(
                f"Too few subjects: {len(train)} of {len(subjects)} are left to train, and a study "
                f"needs {fewest}. Add subjects, or hold fewer out."
            )
        chosen = tuple(subject for subject in validation if subject not in tested)
        made.append(Split(train=train, validation=chosen, test=tuple(test)))
    return made
