"""The scores to expect for each number of subjects and epsilon, and how many would be enough."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from fedwear_common.errors import InputError
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.recipes import Layer
from fedwear_common.stored import cause
from fedwear_server.results.forecast import (
    MARGIN,
    Enough,
    Expected,
    Forecast,
    TargetForecast,
)
from fedwear_server.results.scores import Scores, TargetScores, headline
from fedwear_server.study.progress import Progress
from fedwear_simulation.forecast.pilot import Pilot, pooled_scores

Numbers = float | str | Iterable[float]
"""A number, several, or text such as "20,50"."""

USUAL_SUBJECTS, USUAL_EPSILONS = "20,50,200", "1,8"
_Size = Annotated[int, Field(ge=MIN_COHORT, le=100_000)]
_MOST_STUDIES = 100
_SIZES = (5, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000, 3000, 5000)


def forecast(chosen: Layer, sizes: Numbers, budgets: Numbers, progress: Progress) -> Forecast:
    """Runs the study that `chosen` describes on resampled pilot people, for each size and budget.

    Raises:
        InputError: The pilot, the settings, the sizes or the budgets cannot be used.
    """
    subjects = _numbers(sizes, _Size, "--subjects", USUAL_SUBJECTS)
    epsilons = _numbers(budgets, float, "--epsilon", USUAL_EPSILONS)
    if len(subjects) * len(epsilons) > _MOST_STUDIES:
        raise InputError(f"--subjects and --epsilon make over {_MOST_STUDIES} pairs. Give fewer.")
    settings = [resolve({**chosen, "privacy.epsilon": epsilon}) for epsilon in epsilons][-1]
    pilot = Pilot.open({**chosen, "privacy.epsilon": epsilons[0]})
    tried: dict[tuple[float, int], Scores] = {}
    stages: set[str] = set()
    sources: set[str] = set()

    def scores(epsilon: float, size: int) -> Scores:
        if (epsilon, size) not in tried:
            progress.note(f"Trying {size:,} subjects at epsilon {epsilon:g}.")
            outcomes = pilot.private(size, epsilon)
            stages.update(row.stage for row in outcomes[0].history)
            sources.update(outcomes[0].provenance.public_sources)
            tried[epsilon, size] = pooled_scores(outcomes)
        return tried[epsilon, size]

    for epsilon in epsilons:
        for size in subjects:
            scores(epsilon, size)
    progress.note("Trying it without differential privacy.")
    gradients = bool(stages & {"pretrain", "finetune"})
    targets = {}
    for name, plain in pooled_scores(pilot.plain(gradients=gradients)).items():
        enough = []
        for epsilon in epsilons:
            known = [size for own, size in tried if own == epsilon]
            close = partial(_is_close, partial(scores, epsilon), name, plain)
            enough.append(Enough(epsilon=epsilon, **_fewest(close, known)))
        targets[name] = TargetForecast(
            measure="mae" if plain.kind == "regression" else "f1_weighted",
            without_dp=headline(plain)[0],
            without_dp_interval=plain.interval,
            baseline=headline(plain)[1],
            learnable=bool(plain.beats_baseline),
            expected=tuple(_expected(*key, tried[key][name]) for key in sorted(tried)),
            enough=tuple(enough),
        )
    return Forecast(
        data=pilot.dataset.name,
        synthetic=pilot.dataset.synthetic,
        pilot_subjects=pilot.people,
        folds=len(pilot.folds),
        unit=settings.privacy.unit,
        trust=settings.privacy.trust,
        delta=settings.privacy.delta,
        subjects=tuple(subjects),
        epsilons=tuple(epsilons),
        trains_encoder=gradients,
        public_sources=tuple(sorted(sources)),
        targets=targets,
    )


def _numbers(given: Numbers, kind: Any, flag: str, example: str) -> list[Any]:
    """Returns the distinct numbers in order, each of which is of that type."""
    items = given.split(",") if isinstance(given, str) else given
    listed = list(items) if isinstance(items, Iterable) else [items]
    try:
        return sorted({TypeAdapter(kind).validate_python(item) for item in listed or [""]})
    except ValidationError as error:
        raise InputError(f"{flag}: {cause(error)}. Give numbers, as in {example}.") from None


def _expected(epsilon: float, subjects: int, scores: TargetScores) -> Expected:
    return Expected(
        subjects=subjects,
        epsilon=epsilon,
        score=headline(scores)[0],
        interval=scores.interval,
        f1_macro=scores.f1_macro if scores.kind == "classification" else None,
    )


def _is_close(scores: Callable[[int], Scores], name: str, plain: TargetScores, size: int) -> bool:
    """Tells whether that many subjects come within the margin of the score without DP."""
    (ideal, baseline), own = headline(plain), headline(scores(size)[name])[0]
    if plain.kind == "regression":
        return own <= ideal + MARGIN * baseline
    return own >= ideal - MARGIN


def _fewest(close: Callable[[int], bool], known: Sequence[int]) -> dict[str, int | None]:
    """Bisects for the least size that is `close`, starting from sizes that cost nothing more."""
    too_few = max((size for size in known if not close(size)), default=0)
    enough = min((size for size in known if size > too_few), default=None)
    while sizes := [n for n in _SIZES if too_few < n and (enough is None or n < enough)]:
        if close(size := sizes[len(sizes) // 2]):
            enough = size
        else:
            too_few = size
    return {"subjects": enough, "too_few": too_few or None}
