"""A privacy statement as sentences and tables, for the pages and for `fedwear budget`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import ceil

from fedwear_common.names import natural
from fedwear_common.settings.schema import Shares
from fedwear_server.privacy.statement import Statement
from fedwear_server.privacy.views import best_guess
from fedwear_server.reports.tables import Table
from fedwear_server.reports.wording import listed, some, spent, stage_name

MEANINGLESS_ABOVE = 10
_STRETCHES = {"minute": "Any minute", "hour": "Any hour", "subject": "A whole person"}
_HARSHER = {"replace": "swapped for any other", "local": "if all other devices collude"}


def strength(epsilon: float | None) -> str:
    """Names a guarantee's strength, by a rule of thumb."""
    if epsilon is None or epsilon > MEANINGLESS_ABOVE:
        return "No meaningful protection"
    return "Strong" if epsilon <= 1 else "Moderate" if epsilon <= 4 else "Weak"


def guessed(privacy: Statement, epsilon: float | None) -> int:
    """Returns how many of 100 guesses between two neighbours can be right, rounded up."""
    return ceil(100 * best_guess(epsilon, privacy.delta or 0, sampled=privacy.sampled) - 1e-2)


def terms(privacy: Statement) -> str:
    unit = f"each {privacy.segment_seconds:g} s segment" if privacy.segment_seconds else None
    return f"delta {privacy.delta:g}, for {unit or 'each whole subject'}, {privacy.trust} trust"


def headline(privacy: Statement) -> Iterator[str]:
    """Yields the guarantee in a line, and then what a reader could wrongly take it to mean."""
    if privacy.personal:
        yield "No privacy guarantee: this model holds one person's data. Keep it on their device."
        return
    if privacy.guarantee is None:
        seen = "only sums" if privacy.secure_sum else "updates without masks"
        yield f"No formal privacy guarantee: the server saw {seen}, and no noise was added."
        return
    yield f"Epsilon {spent(privacy.epsilon)} at {terms(privacy)}."
    if privacy.epsilon_all_folds is not None:
        together = spent(privacy.epsilon_all_folds)
        yield f"That is for one fold's model; releasing them all costs epsilon {together}."
    if "replace" in privacy.other_views:
        swapped = spent(privacy.other_views["replace"])
        yield f"With that data swapped for any other, and not just left out, it is {swapped}."
    if "minute" in privacy.other_views:
        minute = spent(privacy.other_views["minute"])
        yield f"A label spans many segments: a bout of one minute has epsilon {minute}."


def caveats(privacy: Statement) -> Iterator[str]:
    """Yields what else went into the model, for every place that states its privacy."""
    yield from dict.fromkeys(declaration.sentence for declaration in privacy.declarations)
    if privacy.public_sources:
        yield (
            "The model started from one that was trained on public data: "
            f"{listed(privacy.public_sources)}. No guarantee here covers those people, and a score "
            "on them would be too high."
        )


def not_asked(privacy: Statement, trained: int) -> str | None:
    """Says so if some of that many training subjects were never asked."""
    if privacy.asked is None or privacy.asked >= trained:
        return None
    return (
        f"Only {privacy.asked:,} of the {trained:,} training subjects were asked. The others sent "
        "nothing, and had no part in the model."
    )


def stage_table(privacy: Statement, shares: Mapping[str, float] | None = None) -> Table:
    """Lists every stage, also one that got nothing."""
    rows = []
    for stage in dict.fromkeys([*Shares.model_fields, *privacy.stages]):
        share = [f"{shares.get(stage, 0):.0%}"] if shares else []
        figures = "nothing", "0", "-", "-"
        if own := privacy.stages.get(stage):
            noise, rate = f"{own.noise_multiplier:.3f}", f"{own.sample_rate:g}"
            figures = spent(own.epsilon), f"{own.steps:,}", noise, rate
        rows.append((stage_name(stage), *share, *figures))
    headings = "Epsilon", "Releases", "Noise multiplier", "Sample rate"
    total = "Total", *[""] * bool(shares), spent(privacy.epsilon), "", "", ""
    return Table(("Stage", *["Share"] * bool(shares), *headings), rows, total)


def view_table(privacy: Statement) -> Table:
    """Lists the guarantee itself, and then the same releases judged more harshly."""
    seconds = privacy.segment_seconds
    unit = f"One {seconds:g} s segment" if seconds else "One person's data"
    views: dict[str, float | None] = {f"{unit} (the guarantee)": privacy.epsilon}
    for view, epsilon in privacy.other_views.items():
        views[_STRETCHES.get(view) or f"{unit}, {_HARSHER[view]}"] = epsilon
    if privacy.epsilon_all_folds is not None:
        views[f"{unit}, if every fold's model is released"] = privacy.epsilon_all_folds
    return Table(
        ("What is hidden", "Epsilon", "Right guesses", "Protection"),
        [(name, spent(e), f"{guessed(privacy, e)}%", strength(e)) for name, e in views.items()],
    )


def people_table(privacy: Statement) -> Table:
    """Lists the subjects, with one row for those who spent alike."""
    alike: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for name, spend in sorted(privacy.subjects.items(), key=lambda item: -item[1].epsilon):
        alike[spent(spend.epsilon), sum(event.steps for event in spend.events)].append(name)
    return Table(
        ("Subjects", "People", "Releases", "Epsilon"),
        [
            (
                some(sorted(names, key=natural), 24),
                f"{sum(privacy.subjects[name].people for name in names):,}",
                f"{releases:,}",
                epsilon,
            )
            for (epsilon, releases), names in alike.items()
        ],
    )
