"""What a run's scores show and what they do not, as sentences for the terminal and the report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import ceil

from fedwear_server.reports import wording
from fedwear_server.reports.wording import counted, error, share, some
from fedwear_server.results.classification import ClassificationScores
from fedwear_server.results.regression import RegressionScores
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Metrics
from fedwear_server.results.scores import TargetScores

_RARELY = 0.05  # A class with a lower recall is as good as never found.
_WEAKEST = 3


@dataclass(frozen=True)
class Verdict:
    """Whether a model is of use: a few words, and sentences that give the figures."""

    good: bool
    brief: str
    text: str


def scope(metrics: Metrics, scores: TargetScores) -> str:
    pooled = f", pooled over {metrics.folds} folds" if metrics.folds else ""
    return counted(len(scores.per_subject), "unseen subject") + pooled


def trained_on(results: Results) -> str:
    """Says how many people were really asked to train."""
    splits, asked = results.config.origin.splits, results.privacy.asked
    enrolled = len(splits[0].train)
    count = counted(enrolled, "subject")
    if asked is not None and asked < enrolled:
        count = f"{asked:,} of {count}"
    elif len(splits) > 1:
        count = counted(enrolled + len(splits[0].test), "subject")
    return f"trained on {count}" + (f" in {len(splits)} folds" if len(splits) > 1 else "")


def calendar_time(results: Results) -> str | None:
    """Says how long a simulated study would take on devices that are not always online."""
    if (days := results.metrics.days) is None:
        return None
    online = results.config.settings.federation.availability
    return f"With devices online {online}, it would take about {counted(ceil(days), 'day')}."


def _test_more(config: Config) -> str:
    if wording.deployed(config) or config.settings.data.folds:
        return ""
    return " Use --folds to test every subject in turn."


def no_scores(config: Config) -> str:
    if config.settings.data.tasks == ():
        return "There are no scores: this run trained an encoder alone. Add heads with --from RUN."
    if not any(split.test for split in config.origin.splits):
        return f"There are no test scores: no subject was held out for testing.{_test_more(config)}"
    if wording.deployed(config):
        return "There are no exact test scores: no test device with labels shared its own."
    return "There are no test scores: no test subject has a labelled window with these sensors."


def unscored(results: Results) -> Iterator[str]:
    """Says which targets have no scores, and why."""
    metrics = results.metrics
    if not metrics.tasks:
        yield no_scores(results.config)
        return
    for name in results.spec.contract.tasks:
        if name not in metrics.tasks and name not in (metrics.pooled or {}):
            yield f"There are no scores for {name}: no test subject gave one on a labelled window."


def pooled_scores(results: Results) -> Iterator[str]:
    """Gives the mean score of deployed test devices that keep their own."""
    for name, pooled in (results.metrics.pooled or {}).items():
        measure, caution = "weighted F1", ""
        if results.spec.contract.target(name).kind == "regression":
            measure = "share of its own and the baseline's error"
            if results.privacy.guarantee:
                caution = " That baseline is the training mean with noise, which is easier to beat."
        yield (
            f"The model's {measure} for {wording.target_name(name)}, as a mean over "
            f"{len(pooled.subjects)} test devices: "
            + ("lost in its round." if pooled.mean is None else f"{pooled.mean:.3f}.")
            + (f" Its noise has a deviation of {pooled.noise:.3f}." if pooled.noise else "")
            + caution
        )


def baseline(scores: TargetScores) -> str:
    if scores.kind == "classification":
        return "The baseline always answers the commonest class of the tested windows."
    if scores.baseline == "tested":
        return (
            "The baseline always predicts the mean of the tested windows, since the training "
            "subjects' mean is known only with noise."
        )
    return "The baseline always predicts the training subjects' mean."


def linear_score(scores: TargetScores, results: Results) -> str | None:
    """Gives the score before fine-tuning, or None where the model is itself that head."""
    model = results.spec.architecture
    stages = {row.stage for history in results.histories for row in history}
    if scores.kind == "regression" or "finetune" not in stages:
        return None
    inputs = "the frozen encoder" + (" plus fixed features" if model.features != "none" else "")
    return f"A linear head on {inputs} scores {scores.linear_f1_weighted:.3f}."


def cautions(name: str, scores: TargetScores, config: Config) -> Iterator[str]:
    """Says what a target's figures leave out, or count against the model."""
    tested = (subject for split in config.origin.splits for subject in split.test)
    missing = [subject for subject in tested if subject not in scores.per_subject]
    # A deployed device may keep its score, so only a simulation knows why one is missing.
    if missing and not wording.deployed(config):
        names = some(missing, 10)
        yield f"Not scored, as they have no labelled window with these sensors: {names}."
    if scores.kind == "regression":
        return
    if unknown := sum(scores.confusion[-1]):
        yield (
            f"The model has no class for the {wording.target_name(name)} of {unknown:,} of the "
            f"{counted(scores.windows, 'test window')}, which count as errors. Compare "
            f"targets.{name}.classes with the labels that fedwear data check lists."
        )
    if sum(map(any, scores.confusion)) == 1:
        yield (
            "Every test window has the same class, so these scores do not show that the model "
            "tells classes apart. Label two or more, for training and for test subjects."
        )


def _against(
    scores: TargetScores, rival: str, *, better: bool, figures: str, config: Config
) -> Verdict:
    """Judges a model against its baseline, across subjects."""
    if not better:
        brief, text = "No better than the baseline", f"The model is no better than {rival}."
    elif scores.gain_interval is None:
        brief = "Too few subjects to tell"
        text = f"Too few subjects were tested to tell whether the model beats {rival}."
    elif scores.beats_baseline:
        brief, text = "Better than the baseline", f"The model beats {rival}."
    else:
        brief = "Not shown to beat the baseline"
        text = f"The model is not shown to beat {rival}: the difference may be chance."
    advice = _test_more(config) if scores.gain_interval is None else ""
    return Verdict(bool(scores.beats_baseline), brief, f"{text} {figures}{advice}")


def _regression_verdict(scores: RegressionScores, config: Config) -> Verdict:
    gain = scores.baseline_mae - scores.mae
    shown = wording.with_interval(gain, scores.gain_interval, error)
    figures = f"The baseline's error less the model's is {shown}."
    return _against(scores, "predicting the mean", better=gain > 0, figures=figures, config=config)


def _classification_verdict(scores: ClassificationScores, config: Config) -> Verdict:
    naive = scores.baseline_accuracy or 0.0
    verdict = _against(
        scores,
        "always answering the commonest class",
        better=scores.accuracy > naive,
        figures=f"Its accuracy is {share(scores.accuracy)}, against {share(naive)}.",
        config=config,
    )
    missed = {
        scores.shown(name): own
        for name, own in scores.per_class.items()
        if own.recall is not None and own.recall < _RARELY
    }
    if not missed:
        return verdict
    never = "never" if not any(own.recall for own in missed.values()) else "almost never"
    counts = [
        f"{name} ({round((own.recall or 0) * own.windows):,} of {counted(own.windows, 'window')})"
        for name, own in missed.items()
    ]
    what = next(iter(missed)) if len(missed) == 1 else f"{len(missed)} of its classes"
    brief = f"{never.capitalize()} finds {what}"
    return Verdict(
        False,
        brief if verdict.good else f"{verdict.brief}. {brief}",
        f"The model {never} finds {some(counts, 6)}. {verdict.text}",
    )


def verdict(scores: TargetScores, config: Config) -> Verdict:
    if scores.kind == "regression":
        return _regression_verdict(scores, config)
    return _classification_verdict(scores, config)


def _lowest(values: Mapping[str, float], overall: float) -> list[str]:
    """Returns the few lowest: at most a third of them, and none as good as the overall score."""
    ranked = sorted(values, key=values.__getitem__)[: min(_WEAKEST, (len(values) + 1) // 3)]
    return [name for name in ranked if values[name] < overall - 5e-4 * abs(overall)]


def weakest_subjects(scores: TargetScores) -> dict[str, str]:
    """Returns the subjects who are served worst, each with their headline figure."""
    if scores.kind == "regression":
        errors = {name: -own.mae for name, own in scores.per_subject.items()}
        return {name: error(-errors[name]) for name in _lowest(errors, -scores.mae)}
    f1 = {name: own.f1_weighted for name, own in scores.per_subject.items()}
    return {name: share(f1[name]) for name in _lowest(f1, scores.f1_weighted)}


def weakest_classes(scores: ClassificationScores) -> dict[str, str]:
    f1 = {name: own.f1 or 0.0 for name, own in scores.per_class.items() if own.windows}
    return {name: share(f1[name]) for name in _lowest(f1, scores.f1_weighted)}


def weakest(scores: TargetScores) -> Iterator[str]:
    groups = {("subject", "subjects"): list(weakest_subjects(scores).items())}
    if scores.kind == "classification":
        classes = weakest_classes(scores).items()
        groups["class", "classes"] = [(scores.shown(name), f1) for name, f1 in classes]
    for nouns, found in groups.items():
        if found:
            named = ", ".join(f"{name} ({figure})" for name, figure in found)
            yield f"Weakest {nouns[len(found) > 1]}: {named}."
