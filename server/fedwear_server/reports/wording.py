"""The sentences and figures that the terminal and the report share."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from fedwear_server.privacy.statement import Statement
from fedwear_server.results.run_folder import Config, Metrics
from fedwear_server.results.scores import Activity, Fatigue

SYNTHETIC = "This run used synthetic data. Its scores say nothing about real people."
_STAGES = {
    "statistics": "Statistics",
    "pretrain": "Pretraining",
    "linear": "Linear head",
    "finetune": "Fine-tuning",
    "refit": "Refitted head",
    "evaluate": "Evaluation",
}


def stage_name(stage: str) -> str:
    return _STAGES.get(stage, stage)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def error(value: float) -> str:
    """Fatigue is on the study's own scale, which two decimals may not show."""
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.2f}"


def interval(ends: tuple[float, float]) -> str:
    return f"95% interval over subjects: {error(ends[0])} to {error(ends[1])}"


def rounded(epsilon: float, *, up: bool) -> str:
    places = Decimal("1" if epsilon >= 100 else "0.01" if epsilon >= 0.1 else "0.001")
    return f"{Decimal(f'{epsilon:.9f}').quantize(places, ROUND_CEILING if up else ROUND_FLOOR):,}"


def spent(epsilon: float | None) -> str:
    """Rounded up, so that what is shown still holds."""
    return "unbounded" if epsilon is None else rounded(epsilon, up=True)


def scope(metrics: Metrics, subjects: int) -> str:
    pooled = f", pooled over {metrics.folds} folds" if metrics.folds else ""
    return counted(subjects, "unseen subject") + pooled


def deployed(config: Config) -> bool:
    """A simulation records where its data lies. A server has none."""
    return config.settings.data.source is None


def _more(config: Config) -> str:
    """How to test more subjects."""
    if deployed(config) or config.settings.data.folds:
        return ""
    return " Use --folds to test every subject in turn."


def no_scores(config: Config) -> str:
    if config.settings.data.tasks == ():
        return "There are no scores: this run trained an encoder alone. Add heads with --from RUN."
    if not any(split.test for split in config.origin.splits):
        return f"There are no test scores: no subject was held out for testing.{_more(config)}"
    if deployed(config):
        return "There are no exact test scores: no test device with labels shared its own."
    return "There are no test scores: no test subject has a labelled window with these sensors."


def pooled_scores(metrics: Metrics) -> list[str]:
    """Of deployed test devices that keep their own scores."""
    names = {"activity": "weighted F1", "fatigue": "share of its and the baseline's fatigue error"}
    return [
        f"The model's {names[task]}, as a mean over {len(pooled.subjects)} test devices: "
        + ("lost in its round." if pooled.mean is None else f"{pooled.mean:.3f}.")
        + (f" Its noise has a deviation of {pooled.noise:.3f}." if pooled.noise else "")
        for task, pooled in (metrics.pooled or {}).items()
    ]


def linear_score(activity: Activity, config: Config) -> str | None:
    """None where the model is itself that head."""
    model = config.settings.model
    if model.encoder == "none":
        return None
    inputs = "the frozen encoder" + (" plus fixed features" if model.features != "none" else "")
    return f"A linear head on {inputs} scores {activity.linear_f1_weighted:.3f}."


def cautions(scores: Activity | Fatigue, config: Config) -> Iterator[str]:
    """What a task's figures leave out, or count against the model."""
    tested = (name for split in config.origin.splits for name in split.test)
    # A deployed device may keep its score, so only a simulation knows why one is missing.
    if not deployed(config) and (names := [n for n in tested if n not in scores.per_subject]):
        yield f"Not scored, as they have no labelled window with these sensors: {some(names, 10)}."
    if isinstance(scores, Activity) and (unknown := sum(scores.confusion[-1])):
        yield (
            f"The model has no class for the activity of {unknown:,} of the "
            f"{counted(scores.windows, 'test window')}, which count as errors. Compare "
            "data.classes with the labels that fedwear data check lists."
        )
    if isinstance(scores, Activity) and sum(map(any, scores.confusion)) == 1:
        yield (
            "Every test window has the same activity, so these scores do not show that the model "
            "tells activities apart. Label two or more, for training and for test subjects."
        )
    if isinstance(scores, Fatigue) and config.settings.privacy.epsilon:
        yield (
            "Under differential privacy the baseline's mean has noise too. With few subjects, it "
            "can be far easier to beat than the true mean."
        )


def fatigue_verdict(fatigue: Fatigue, config: Config) -> str:
    if fatigue.mae >= fatigue.baseline_mae:
        verdict = "The model is no better than predicting the mean."
    elif fatigue.gain_interval is None:
        verdict = "Too few subjects were tested to tell whether it beats predicting the mean."
    elif fatigue.beats_baseline:
        verdict = "The model beats predicting the mean."
    else:
        verdict = "The model is no better than predicting the mean: the difference may be chance."
    if fatigue.gain_interval is None:
        return verdict + _more(config)
    return (
        f"{verdict} The baseline's error less the model's is "
        f"{error(fatigue.baseline_mae - fatigue.mae)} ({interval(fatigue.gain_interval)})."
    )


def terms(privacy: Statement) -> str:
    unit = f"each {privacy.segment_seconds:g} s segment" if privacy.segment_seconds else None
    return f"delta {privacy.delta:g}, for {unit or 'each whole subject'}, {privacy.trust} trust"


def privacy_line(privacy: Statement) -> str:
    if privacy.personal:
        return "No privacy guarantee: this model holds one person's data. Keep it on their device."
    if privacy.guarantee is None:
        seen = "only sums" if privacy.secure_sum else "updates without masks"
        return f"No formal privacy guarantee: the server saw {seen}, and no noise was added."
    line = f"Epsilon {spent(privacy.epsilon)} at {terms(privacy)}."
    if privacy.epsilon_all_folds is not None:
        line += (
            " That is for one fold's model; releasing them all costs epsilon "
            f"{spent(privacy.epsilon_all_folds)}."
        )
    return line
