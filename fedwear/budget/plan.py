"""The noise that a study would use, without running it or downloading anything."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pydantic import Field
from rich.console import Group, RenderableType

from fedwear_common.errors import InputError
from fedwear_common.privacy.mechanism import MAX_SEGMENTS
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.recipes import Layer
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_server.privacy.statement import Events, Spend, Statement, stage_spends
from fedwear_server.reports import wording
from fedwear_server.reports.board import Outline
from fedwear_server.reports.console import drawn, line
from fedwear_server.reports.privacy import caveats, stage_table, terms, view_table
from fedwear_server.study.study import Study
from fedwear_simulation.datasets.catalogue import open_dataset, public_facts
from fedwear_simulation.datasets.dataset import Dataset, Protocols
from fedwear_simulation.datasets.synthetic import Synthetic
from fedwear_simulation.simulation import Simulation

_EVERYONE_TRAINS = {"data.folds": None, "data.test_subjects": (), "data.validation_subjects": ()}


class Plan(Statement):
    """The most that anyone would be charged.

    `stages` leaves out what `--from` carries. With folds, it is that of the first. `refusal` says
    why the study would not start, if public numbers show it to be hopeless.
    """

    subjects: dict[str, Spend] = Field(default={}, exclude=True)
    data: str | None
    training_subjects: int
    cohort: int
    tasks: tuple[str, ...]
    shares: dict[str, float]
    carries_earlier_run: bool
    refusal: str | None


@dataclass(frozen=True)
class _StandIn(Synthetic):
    """Numbered subjects with another data set's public facts. No plan reads a recording."""

    protocols: Protocols = field(default_factory=Protocols)
    title: str | None = None


def plan(chosen: Layer, subjects: int | None = None) -> tuple[Plan, Outline]:
    """Plans a study of some data, or with `subjects`, of that many training subjects."""
    if chosen.get("privacy.epsilon") is None:
        raise InputError("There is no budget to plan. Add --epsilon, as in --epsilon 8.")
    settings = resolve(chosen)
    carries = bool(settings.initial.run) and not settings.initial.public
    if subjects is None:
        simulation = Simulation.plan(chosen, None, open_data=_without_download)
    elif carries:
        raise InputError("--from carries what named subjects spent. Give --data, not --subjects.")
    else:
        usual = _without_download(None).protocols
        if settings.targets and settings.data.tasks is None:  # Then these are the only targets.
            usual = Protocols(sensors=usual.sensors, window_seconds=usual.window_seconds)
        nobody = _StandIn(subjects, usual)
        simulation = Simulation.plan(
            {**chosen, **_EVERYONE_TRAINS}, None, open_data=lambda *_: nobody
        )

    dataset, study = simulation.dataset, simulation.studies[0]
    design, privacy = study.design, settings.privacy
    shares = {stage: getattr(privacy.shares, stage) for stage in study.budget}
    earlier = [own.design.initial[1] for own in simulation.studies if own.design.initial]
    priced = Plan(
        data=dataset.title if isinstance(dataset, _StandIn) else dataset.name,
        synthetic=dataset.synthetic and not isinstance(dataset, _StandIn),
        declarations=tuple(dict.fromkeys(d for own in earlier for d in own.declarations)),
        secure_sum=settings.federation.secure_sum,
        budget=privacy.epsilon,
        colluders=privacy.colluders,
        training_subjects=len(design.split.train),
        cohort=design.cohorts.size,
        asked=_asked(study),
        tasks=design.spec.contract.tasks,
        shares={stage: share / sum(shares.values()) for stage, share in shares.items()},
        carries_earlier_run=carries,
        public_sources=design.public_sources,
        refusal=_refusal(simulation.studies),
    ).priced(list(_models(simulation.studies)), design.guarantee)
    # A whole person's figure follows from how much they recorded, which a plan does not know.
    views = {name: e for name, e in priced.other_views.items() if name != "subject"}
    stages = stage_spends(list(study.budget.values()), design.guarantee)
    outline = replace(
        Outline.of(simulation.config.replace(settings=design.settings)),
        kind="plan",
        run="",
        title=priced.data or "A planned study",
    )
    if subjects:  # The stand-in's sensors are not the study's.
        outline = replace(outline, sensors=settings.data.sensors or ())
    return priced.replace(stages=stages, other_views=views, subjects={}), outline


def _without_download(name: str | None, options: ReadingOptions = NO_OPTIONS) -> Dataset:
    if (facts := public_facts(name)) is None:
        return open_dataset(name, options)
    title, subjects, protocols = facts
    return _StandIn(len(subjects), protocols, title)


def _refusal(studies: list[Study]) -> str | None:
    try:
        for study in studies:
            study.check_prospects()
    except InputError as error:
        return f"This study would be refused. {error}"
    return None


def _asked(study: Study) -> int:
    """Returns how many people the study would ask, which a small cohort can make fewer than all."""
    cohorts, rounds = study.design.cohorts, max(phase.rounds for phase in study.phases)
    planned = [*cohorts.census(), *map(cohorts.of_round, range(rounds))]
    return len({subject for cohort in planned for subject in cohort})


def _models(studies: list[Study]) -> Iterator[Events]:
    """Yields each model's events, for one subject of each kind, who recorded without end."""
    roles = [(study.design.inherited, set(study.design.split.train)) for study in studies]
    everyone = {name for inherited, train in roles for name in (*inherited, *train)}
    kinds = {tuple((past.get(n, ()), n in train) for past, train in roles) for n in everyone}
    for fold, study in enumerate(studies):
        planned = tuple(
            event.replace(segments=MAX_SEGMENTS, groups=0) if event.segments else event
            for event in study.budget.values()
        )
        yield {str(n): kind[fold][0] + planned * kind[fold][1] for n, kind in enumerate(kinds)}


def render(plan: Plan) -> RenderableType:
    people = wording.counted(plan.training_subjects, "training subject")
    first = " in the first fold" if plan.epsilon_all_folds is not None else ""
    notes = ["Stages combine to less than their sum."]
    if plan.carries_earlier_run:
        notes.append("The total includes what the run at --from already cost.")
    if plan.segment_seconds:
        notes.append("A whole person's figure depends on how much they recorded: see the report.")
    if plan.synthetic:
        notes.append("This plan is for synthetic data.")
    return Group(
        line(f"A budget of {plan.budget:g} at {terms(plan)}", "bold"),
        line(
            f"{f'{plan.data}: ' if plan.data else ''}{people}{first}, {plan.cohort} in a round. "
            f"Tasks: {', '.join(plan.tasks) or 'none'}."
        ),
        line(""),
        drawn(stage_table(plan, plan.shares)),
        line(""),
        drawn(view_table(plan)),
        line(""),
        *map(line, notes),
        *(line(text, "yellow") for text in (*caveats(plan), plan.refusal) if text),
    )
