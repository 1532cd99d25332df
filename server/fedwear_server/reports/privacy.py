"""A privacy statement as tables, for the report and for `fedwear budget`."""

from collections import defaultdict
from collections.abc import Mapping

from fedwear_common.names import natural
from fedwear_common.settings.schema import Shares
from fedwear_server.privacy.statement import Statement
from fedwear_server.reports.tables import Table
from fedwear_server.reports.wording import some, spent, stage_name

MEANINGLESS_ABOVE = 10
_STRETCHES = {"minute": "Any minute", "hour": "Any hour", "subject": "A whole person"}


def strength(epsilon: float | None) -> str:
    if epsilon is None or epsilon > MEANINGLESS_ABOVE:
        return "No meaningful protection"
    return "Strong" if epsilon <= 1 else "Moderate" if epsilon <= 4 else "Weak"


def stage_table(privacy: Statement, shares: Mapping[str, float] | None = None) -> Table:
    """Stages that got nothing are listed too."""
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
    """The guarantee itself, then the same releases judged more harshly."""
    seconds = privacy.segment_seconds
    unit = f"One {seconds:g} s segment" if seconds else _STRETCHES["subject"]
    views: dict[str, float | None] = {f"{unit} (the guarantee)": privacy.epsilon}
    for view, epsilon in privacy.other_views.items():
        views[_STRETCHES.get(view, f"{unit}, if the server cheats")] = epsilon
    if privacy.epsilon_all_folds is not None:
        views[f"{unit}, if every fold's model is released"] = privacy.epsilon_all_folds
    rows = [(name, spent(epsilon), strength(epsilon)) for name, epsilon in views.items()]
    return Table(("What is hidden", "Epsilon", "Protection"), list(rows))


def people_table(privacy: Statement) -> Table:
    """Subjects with the same spend share a row."""
    alike: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for name, spend in sorted(privacy.subjects.items(), key=lambda item: -item[1].epsilon):
        alike[spent(spend.epsilon), sum(event.steps for event in spend.events)].append(name)
    return Table(
        ("Subjects", "People", "Releases", "Epsilon"),
        [
            (some(sorted(names, key=natural), 24), f"{len(names):,}", f"{releases:,}", epsilon)
            for (epsilon, releases), names in alike.items()
        ],
    )
