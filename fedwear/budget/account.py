"""What a run or a device has spent, derived from its events."""

from collections.abc import Sequence
from math import isclose, isfinite
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from rich.console import Group, RenderableType

from fedwear_client.core.ledger import LEDGER_FILE, Ledger
from fedwear_client.core.policy import POLICY_FILE, Policy
from fedwear_common.errors import InputError
from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.declarations import Declaration
from fedwear_common.privacy.events import Event
from fedwear_server.privacy.statement import PRIVACY_FILE, Events, Statement
from fedwear_server.reports import wording
from fedwear_server.reports.board import Outline
from fedwear_server.reports.console import drawn, line
from fedwear_server.reports.privacy import caveats, headline, people_table, stage_table, view_table
from fedwear_server.results.run_folder import (
    CONFIG_FILE,
    DEVICES_FOLDER,
    INITIAL_FOLDER,
    Config,
    fold_folder,
    study_folder,
)
from fedwear_server.study.history import CHECKPOINT_FILE


class Account(Statement):
    """The statement of a run or a device. `left` is a device's budget less its epsilon."""

    kind: Literal["run", "unfinished run", "device"]
    left: float | None = None
    notes: tuple[str, ...] = ()


def account(path: Path) -> Account:
    """Reads a run folder or its `privacy.json`, a device's folder, or a ledger."""
    if path.is_file():
        return _finished(path) if path.suffix == ".json" else _device(path)
    if (path / PRIVACY_FILE).exists():
        return _finished(path / PRIVACY_FILE)
    if (path / CONFIG_FILE).exists():
        return _unfinished(path)
    if (path / POLICY_FILE).exists() or (path / LEDGER_FILE).exists():
        return _device(path / LEDGER_FILE)
    cause = "it holds no run and no ledger" if path.exists() else "it does not exist"
    raise InputError(f"{path}: {cause}. Name a run folder, a device's folder or a ledger file.")


def outline(path: Path) -> Outline:
    """Describes the study of a run folder, or of the run that a `privacy.json` lies in."""
    run = path.parent if path.is_file() else path
    if not (run / CONFIG_FILE).exists():
        raise InputError(f"{path}: a page describes a study, and this is not one. Name a run.")
    config = Config.read(run)
    first = study_folder(run, 0, len(config.origin.splits))
    # Each fold fills in its own sensors and tasks.
    return Outline.of(config.replace(settings=Config.read(first).settings))


def _finished(file: Path) -> Account:
    stored = Statement.read(file)
    blank = Account(kind="run", **dict(stored))
    if stored.asked is None and (file.parent / CONFIG_FILE).exists():
        # The first release stored neither who was asked nor what was declared.
        charged = [any(e.stage != "evaluate" for e in s.events) for s in stored.subjects.values()]
        blank = blank.replace(
            asked=sum(charged) or None, declarations=_declarations(file.parent, finished=True)
        )
    if stored.guarantee is None:
        return blank
    models, notes = [stored], []
    if stored.epsilon_all_folds is not None:
        count = len(Config.read(file.parent).origin.splits)
        models = [Statement.read(fold_folder(file.parent, i) / PRIVACY_FILE) for i in range(count)]
    events = [{name: own.events for name, own in model.subjects.items()} for model in models]
    derived = _priced(blank, events, stored.guarantee, file)
    if not isclose(derived.epsilon or 0, stored.epsilon or 0, rel_tol=0.01):
        notes.append(f"{file.name} states epsilon {stored.epsilon}, which its events do not give.")
    return derived.replace(notes=tuple(notes))


def _unfinished(run: Path) -> Account:
    config = Config.read(run)
    privacy, splits = config.settings.privacy, config.origin.splits
    blank = Account(
        kind="unfinished run",
        synthetic=config.origin.synthetic,
        secure_sum=config.settings.federation.secure_sum,
        declarations=_declarations(run, finished=False),
        notes=("This run has not finished.",),
    )
    if privacy.epsilon is None:
        return blank
    window = config.settings.data.window or 0.0
    guarantee, models = Guarantee(privacy.unit, privacy.trust, privacy.delta, window), []
    for index, split in enumerate(splits):
        folder = study_folder(run, index, len(splits))
        ledgers = {unquote(file.stem): file for file in (folder / DEVICES_FOLDER).glob("*.sqlite")}
        if ledgers or (folder / CHECKPOINT_FILE).exists():
            if missing := [name for name in split.train if name not in ledgers]:
                raise InputError(
                    f"{folder / DEVICES_FOLDER}: it has no ledger of subject {missing[0]!r}. "
                    "Restore it, or in a deployment, run this command on that device's folder."
                )
            guarantee = Policy.read(folder / DEVICES_FOLDER / POLICY_FILE).guarantee
        models.append({name: _events(ledgers[name]) for name in split.train if ledgers})
    notes = ("This run has not finished. These figures are from its devices' ledgers so far.",)
    blank = blank.replace(budget=privacy.epsilon, colluders=privacy.colluders, notes=notes)
    return _priced(blank, models, guarantee, run)


def _declarations(run: Path, *, finished: bool) -> tuple[Declaration, ...]:
    """Recovers, from the models in a run's folder, what its statement does not hold."""
    config = Config.read(run)
    initial, studies = config.settings.initial, len(config.origin.splits)
    if not initial.run:
        return ()
    from fedwear_server.privacy.lineage import read_provenance  # It imports torch.

    if finished:
        return read_provenance(study_folder(run, 0, studies)).declarations
    kept = study_folder(run / INITIAL_FOLDER / Path(initial.run).name, 0, studies)
    earlier = read_provenance(kept).declarations if kept.exists() else ()
    return earlier + (Declaration(),) * initial.public


def _device(ledger: Path) -> Account:
    events, beside = _events(ledger), ledger.with_name(POLICY_FILE)
    model, blank = [{unquote(ledger.stem): events}], Account(kind="device")
    if not beside.exists():
        usual = Policy()
        if events:
            last = events[-1]
            usual = usual.replace(
                unit=last.unit,
                trust=last.trust,
                segment_seconds=last.segment_seconds or usual.segment_seconds,
            )
        note = f"No {POLICY_FILE} lies beside it, so it is priced in its own unit and trust."
        return _priced(blank.replace(notes=(note,)), model, usual.guarantee, ledger)
    policy, notes = Policy.read(beside), []
    priced = _priced(blank, model, policy.guarantee, ledger) if policy.private or events else blank
    scores, rounds = (Ledger(ledger).count_plain(own_score=own) for own in (True, False))
    if policy.share_score or scores:
        notes.append(f"Own scores are shared outside the budget. Shared so far: {scores}.")
    if not policy.private:
        notes.append("The policy allows studies without DP, so its budget does not bind.")
    if rounds:
        notes.append(f"Answers sent without noise: {rounds}. No epsilon holds for this device.")
        return blank.replace(secure_sum=policy.require_masks, notes=tuple(notes))
    return priced.replace(
        secure_sum=policy.require_masks,
        colluders=policy.colluders,
        budget=policy.epsilon if policy.private else None,
        left=max(0.0, policy.epsilon - (priced.epsilon or 0)) if policy.private else None,
        notes=tuple(notes),
    )


def _events(ledger: Path) -> tuple[Event, ...]:
    return Ledger(ledger).checked("Name a device's ledger, in a writable folder.")


def _priced(blank: Account, models: Sequence[Events], guarantee: Guarantee, path: Path) -> Account:
    spends = {events for model in models for events in model.values()}
    if not all(isfinite(epsilon(events, guarantee)) for events in spends):
        raise InputError(
            f"{path}: its epsilon for the {guarantee.unit} unit and {guarantee.trust} trust is too "
            "large to bound. Check that these are the terms under which it was charged."
        )
    return blank.priced(models, guarantee)


def render(account: Account) -> RenderableType:
    parts: list[RenderableType] = [line(note, "yellow") for note in account.notes]
    guarantee, *readings = headline(account)
    parts += [line(guarantee, "bold"), *map(line, readings)]
    parts += [line(caveat, "yellow") for caveat in caveats(account)]
    if account.left is not None:
        left = wording.rounded(account.left, up=False)
        parts.append(line(f"Of the policy's budget of {account.budget:g}, {left} is left."))
    elif account.budget:
        parts.append(line(f"The budget is {account.budget:g}."))
    if account.stages:
        tables = [stage_table(account), view_table(account)]
        tables += [people_table(account)] * (account.kind != "device")
        for table in tables:
            parts += [line(""), drawn(table, "the output of --json")]
    if account.synthetic:
        parts.append(line(wording.SYNTHETIC, "yellow"))
    return Group(*parts)
