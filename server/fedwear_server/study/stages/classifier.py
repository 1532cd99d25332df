"""Fitting a classifier in closed form: summed Gram matrices, self-training and cross-validation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from torch import Tensor

from fedwear_common.errors import InputError
from fedwear_common.learning.dimensions import gram_side
from fedwear_common.learning.discriminant import (
    TEMPERATURES,
    ClassStatistics,
    HeldOut,
    input_groups,
)
from fedwear_common.learning.model import assign, flatten
from fedwear_common.learning.ridge import pack_gram, unpack_gram
from fedwear_common.protocol.tasks import CrossValidate, Gram, HeadCandidate
from fedwear_common.settings.schema import FeatureGroup
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.reshaping import reshape

# Labels are scarce below so many for each input, and so many in all. With more, a head's own
# guesses cost it accuracy.
_SCARCE_AN_INPUT, _SCARCE = 3, 1200
_PENALTIES = (0.005, 0.03, 0.2)
_GUESSING_PENALTY = 0.1
_USUAL_TEMPERATURE = 10.0
_MOST_LEFT_OUT = 32  # Each of them solves every candidate, and more would choose no better.
_FAMILIAR_SHARE = 0.965  # Under 5% are flagged of people who differ more than those left out did.
# A head with these depends on how the device is worn, or needs a baseline of the person.
_COSTLY: frozenset[FeatureGroup] = frozenset({"signed", "personal"})


@dataclass(frozen=True)
class SummedGram:
    """The sum of the Gram matrices of `parts`, to each of which all the `subjects` gave theirs."""

    gram: Tensor
    parts: tuple[Gram, ...]
    subjects: tuple[str, ...]

    def packed(self, dtype: str) -> bytes:
        return pack_gram(self.gram).numpy().astype(dtype).tobytes()

    def __add__(self, other: "SummedGram") -> "SummedGram":
        subjects = tuple(name for name in self.subjects if name in set(other.subjects))
        return SummedGram(self.gram + other.gram, self.parts + other.parts, subjects)


def sum_gram(stage: str, asked: Gram, rounds: Rounds) -> SummedGram:
    """Raises InputError if labelled windows are asked for, and nobody has one."""
    total = rounds.census(stage, asked)
    assert total is not None
    rounds.record(stage, asked.guess, total)
    gram = unpack_gram(total.vector, gram_side(rounds.model, asked.target))
    width = rounds.model.heads[asked.target].width
    if gram[width, width] < 0.5 and not asked.guess:
        raise InputError(
            f"No training subject has a window labelled with {asked.target}. Check the labels with "
            "`fedwear data check`, shorten the window, or change data.tasks."
        )
    return SummedGram(gram, (asked,), total.subjects)


def self_train(
    stage: str, target: str, rounds: Rounds, fit: Callable[[Tensor], object], *, smoothed: bool
) -> SummedGram:
    """Sums the labelled windows, and where they are scarce, others under the head's own guesses.

    Args:
        fit: Sets the head from a Gram matrix. It is left as it was for the last pass's guesses.
    """
    width = rounds.model.heads[target].width
    summed = labelled = sum_gram(stage, Gram(target=target), rounds)
    if labelled.gram[width, width] < min(_SCARCE_AN_INPUT * width, _SCARCE):
        for guess in range(1, rounds.settings.linear.self_training + 1):
            fit(summed.gram)
            guessed = sum_gram(stage, Gram(target=target, guess=guess, smoothed=smoothed), rounds)
            if guessed.gram[width, width] < 0.5:  # Every window has a label.
                return labelled
            summed = labelled + guessed
    return summed


def fit_discriminant(stage: str, target: str, rounds: Rounds) -> None:
    """Sets a target's head, its confidence, and what the model finds unfamiliar."""
    head, groups = rounds.model.heads[target], input_groups(rounds.model, target)
    ridge = rounds.settings.linear.ridge
    choices = _choices(set(groups))

    usual = ridge or _GUESSING_PENALTY, choices[0]

    def fit(gram: Tensor, candidate: HeadCandidate, temperature: float) -> ClassStatistics:
        statistics = ClassStatistics.of(gram, head.width)
        weights, biases = statistics.discriminant(groups, candidate)
        biases = biases / temperature + statistics.log_priors
        assign(list(head.parameters()), flatten([weights.T / temperature, biases]))
        return statistics

    # Guesses are not tempered: the priors would then decide them, and feed on their own result.
    guess = partial(fit, candidate=usual, temperature=1)
    summed = self_train(stage, target, rounds, guess, smoothed=True)
    candidates = list(product([ridge] if ridge else _PENALTIES, choices))
    held_out = _cross_validate(stage, target, rounds, summed, candidates)
    if not held_out.windows:  # No subject has a class that another has too.
        fit(summed.gram, usual, _USUAL_TEMPERATURE)
        return
    chosen, temperature = _choose(held_out, candidates)
    means, precision = fit(summed.gram, chosen, temperature).familiar()
    spec = rounds.model.spec
    reshape(spec.replace(familiar=tuple(dict.fromkeys((*spec.familiar, target)))), rounds)
    precision /= held_out.distance_below(_FAMILIAR_SHARE)
    assign(list(rounds.model.familiarity[target].buffers()), flatten([means, precision]))


def _choices(present: Collection[FeatureGroup]) -> list[tuple[FeatureGroup, ...]]:
    """Lists the sets of input groups that are worth a trial, the safest first."""
    sets: list[tuple[FeatureGroup, ...]] = [("motion", "body"), ("motion", "body", "signed")]
    if "personal" in present:
        sets += [("motion", "body", "personal"), ("personal",)]
    if "body" in present:
        sets += [("body",)]
    return list(dict.fromkeys(tuple(group for group in own if group in present) for own in sets))


def _cross_validate(
    stage: str, target: str, rounds: Rounds, summed: SummedGram, candidates: Sequence[HeadCandidate]
) -> HeldOut:
    task = CrossValidate(
        target=target, gram=summed.packed("<f4"), parts=summed.parts, candidates=tuple(candidates)
    )
    asked: list[str] = []
    for cohort in rounds.design.cohorts.census():  # Whole cohorts, which hide their members.
        if len(asked) < _MOST_LEFT_OUT // 2:
            asked += [name for name in cohort if name in summed.subjects]
    total = rounds.census(stage, task, among=asked)
    assert total is not None
    return HeldOut.from_vector(total.vector)


def _choose(held_out: HeldOut, candidates: Sequence[HeadCandidate]) -> tuple[HeadCandidate, float]:
    """Picks the candidate and temperature of the lowest Brier score.

    One with costly inputs must also make clearly fewer errors than the best one without them.
    """
    brier, at = held_out.brier.min(1)
    errors = held_out.errors.gather(1, at[:, None])[:, 0] / held_out.windows
    ranked = brier.argsort(stable=True).tolist()
    safe = next(index for index in ranked if not _COSTLY & set(candidates[index][1]))
    margin = 0.005 + 0.5 / held_out.windows**0.5
    best = next(i for i in ranked if i == safe or errors[i] < errors[safe] - margin)
    return candidates[best], float(TEMPERATURES[at[best]])
