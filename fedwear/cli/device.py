"""The `fedwear device` commands."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer, confirm

from fedwear.cli import options
from fedwear.cli.service import keep_loopback_direct, service
from fedwear_common.errors import InputError, StudyError

if TYPE_CHECKING:
    from fedwear.owner_data import OwnerData
    from fedwear_client.deployment.folder import Consent, DeviceFolder

app = Typer(help="Take part in studies with one person's recordings.", no_args_is_help=True)

DeviceArgument = Annotated[Path, Argument(help="The device's folder.")]
Yes = Annotated[bool, Option("--yes", help="The owner has read the terms, and agrees.")]
OwnData = Annotated[str, Option(metavar="PATH", help="The owner's recordings and labels.")]
LifetimeEpsilon = Annotated[float | None, Option(help="The lifetime budget. Default: 8.")]
SegmentSeconds = Annotated[float | None, Option(help="With --unit segment. Default: 8.")]
SmallestCohort = Annotated[int | None, Option(help="Default: 3.")]
ShareScore = Annotated[bool, Option("--share-score", help="Tell the server my score.")]
MostScores = Annotated[int | None, Option(help="With --share-score: how many in all. Default: 20.")]
NoDp = Annotated[bool, Option("--allow-no-dp", help="Join studies without DP too.")]
Plugins = Annotated[str | None, Option(metavar="LIST", help="Installed plug-ins that may run.")]
TimeZoneOption = Annotated[
    str | None, Option(metavar="ZONE", help="Of local times that state none.")
]
UnitsOption = Annotated[
    str | None, Option(metavar="acc=m/s2,...", help="For files that state none.")
]
Wearable = Annotated[str | None, Option(metavar="WORD", help="Which of several wearables to read.")]

_POLICY = (
    "epsilon", "delta", "unit", "segment_seconds", "trust", "sensors", "smallest_cohort",
    "share_score", "most_scores", "plugins",
)  # fmt: skip
_READING = ("timezone", "units", "device")


@contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    """Moves the cache, so that no copy of the signals is left where withdrawing would miss it."""
    before, os.environ["FEDWEAR_CACHE"] = os.environ.get("FEDWEAR_CACHE", ""), str(folder)
    try:
        yield
    finally:
        os.environ["FEDWEAR_CACHE"] = before


def _agree(terms: Iterable[str], yes: bool) -> None:
    for term in terms:
        print(fill(term, 88, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
    if not (yes or (sys.stdin.isatty() and confirm("Do you agree?"))):
        raise InputError("Nothing was changed. Agree in a terminal, or add --yes.")


def _consent(flags: Mapping[str, Any], before: "Consent | None" = None) -> "Consent":
    """Returns the defaults, or else the consent `before`, with what a command's flags say."""
    from pydantic import ValidationError

    from fedwear_client.core.policy import Policy
    from fedwear_client.deployment.folder import Consent

    if flags["most_scores"] is not None and not flags["share_score"]:
        raise InputError("--most-scores counts what --share-score lets out. Add it, or neither.")
    if flags["no_dp"] and flags["epsilon"] is not None:
        raise InputError("No --epsilon binds a device that has --allow-no-dp. Leave one out.")
    given = {name: v for name, v in flags.items() if v is not None and v is not False}
    given |= {name: given[name].split(",") for name in ("sensors", "plugins") if name in given}
    policy = {name: given[name] for name in _POLICY if name in given}
    base = before or Consent(data=flags["data"], policy=Policy())
    try:
        return base.replace(
            data=flags["data"],
            policy=base.policy.replace(
                **policy, private=base.policy.private and not flags["no_dp"]
            ),
            reading=base.reading.replace(
                **{name: given[name] for name in _READING if name in given}
            ),
        )
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag} {first['input']}: {first['msg']}.") from None


def _recordings(consent: "Consent", name: str) -> "OwnerData":
    from fedwear.owner_data import OwnerData

    reading = consent.reading.replace(formats=consent.policy.plugins)
    return OwnerData.open(consent.data, name, reading)


def _check(recordings: "OwnerData", consent: "Consent") -> None:
    """Leaves nothing in the device's cache, where a hit would show which labels the owner has."""
    policy = consent.policy
    with TemporaryDirectory() as scratch, _cache_in(Path(scratch)):
        recordings.check(policy.segment_seconds if policy.unit == "segment" else None)


def _create(folder: Path, name: str, consent: "Consent", yes: bool) -> "DeviceFolder":
    """Reads the recordings, shows the terms, and makes the device if the owner agrees."""
    from fedwear_client.deployment.consent_text import invitation_terms, policy_terms
    from fedwear_client.deployment.folder import DeviceFolder

    own = _recordings(consent, name)

    def ask() -> None:
        _check(own, consent)
        terms = [f"This device uses the recordings in {own.location}."]
        terms += invitation_terms(None, consent.invitation) if consent.invitation else ()
        _agree([*terms, *policy_terms(consent.policy)], yes)

    return DeviceFolder.create(folder, name, consent.replace(data=own.location), ask)


def _changes(before: "Consent", after: "Consent") -> list[str]:
    """Returns the terms that an owner has not yet agreed to."""
    from fedwear_client.deployment.consent_text import invitation_terms, policy_terms

    terms = [f"This device uses the recordings in {after.data}."] * (after.data != before.data)
    terms += invitation_terms(before.invitation, after.invitation) if after.invitation else ()
    return [*terms, *(policy_terms(after.policy) if after.policy != before.policy else ())]


@app.command()
def join(
    context: Context,
    folder: DeviceArgument,
    link: Annotated[str, Argument(help="From the server's operator.")],
    data: OwnData,
    name: Annotated[str | None, Option(help="A pseudonym. Default: the link's.")] = None,
    epsilon: LifetimeEpsilon = None,
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    segment_seconds: SegmentSeconds = None,
    trust: options.TrustOption = None,
    sensors: options.SensorsOption = None,
    smallest_cohort: SmallestCohort = None,
    share_score: ShareScore = False,
    most_scores: MostScores = None,
    no_dp: NoDp = False,
    plugins: Plugins = None,
    timezone: TimeZoneOption = None,
    units: UnitsOption = None,
    device: Wearable = None,
    yes: Yes = False,
) -> None:
    """Check the recordings, agree to the terms, and enrol by a link.

    A device that exists keeps its keys, its name and its record of what was spent.
    """
    from fedwear_client.deployment.enrolment import enrol
    from fedwear_client.deployment.folder import DeviceFolder
    from fedwear_common.https import Declined
    from fedwear_common.protocol.identities import Invitation
    from fedwear_common.protocol.joining import JoinLink

    keep_loopback_direct()
    own, parsed = DeviceFolder(folder), JoinLink.parse(link)
    before = own.standing_consent() if own.exists else None
    edited = before.replace(policy=own.policy()) if before else None
    consent = _consent(context.params, edited).replace(invitation=parsed.fetch(Invitation))
    if before is None:
        _create(folder, name or parsed.name, consent, yes)
    else:
        recordings = _recordings(consent, own.card().name)
        _check(recordings, consent)
        consent = consent.replace(data=recordings.location)
        if terms := _changes(before, consent):
            _agree(terms, yes)
    assert consent.invitation
    try:
        enrol(consent.invitation, parsed.token, own.card())
    except Declined as refusal:
        if before is None:
            shutil.rmtree(folder)
        raise InputError(f"The server did not enrol this device: {refusal}.") from None
    except ConnectionError as error:
        raise StudyError(f"The server did not answer ({error}). Run this again.") from error
    if before:
        own.agree(consent)
    print(f"Joined as {own.card().name}. To take part: fedwear device up {folder}")


@app.command()
def init(
    context: Context,
    folder: DeviceArgument,
    name: Annotated[str, Option(help="What the server calls it. Use a pseudonym.")],
    data: OwnData,
    epsilon: LifetimeEpsilon = None,
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    segment_seconds: SegmentSeconds = None,
    trust: options.TrustOption = None,
    sensors: options.SensorsOption = None,
    smallest_cohort: SmallestCohort = None,
    share_score: ShareScore = False,
    most_scores: MostScores = None,
    no_dp: NoDp = False,
    plugins: Plugins = None,
    timezone: TimeZoneOption = None,
    units: UnitsOption = None,
    device: Wearable = None,
    yes: Yes = False,
) -> None:
    """Without a link: record the owner's consent, and make a card for the server to enrol."""
    from fedwear_client.deployment.folder import CARD_FILE

    card = _create(folder, name, _consent(context.params), yes).card()
    print(f"Send {folder / CARD_FILE} to the server's operator, as {name}.json.")
    print(f"Its fingerprint is {card.fingerprint}.")


@app.command()
def approve(
    folder: DeviceArgument,
    invitation: Annotated[Path | None, Argument(help="The server's invitation.json.")] = None,
    yes: Yes = False,
) -> None:
    """Agree to a server's invitation, or to a changed policy.toml."""
    from fedwear_client.deployment.folder import DeviceFolder
    from fedwear_common.protocol.identities import Invitation

    device = DeviceFolder(folder)
    before, card = device.standing_consent(), device.card()
    offered = Invitation.read(invitation) if invitation else before.invitation
    if offered and not offered.enrolment_key and offered.roster.get(card.name) != card.identity:
        raise InputError(
            f"The invitation does not list this device ({card.name}) with its key. Ask the "
            "server's operator to enrol its card.json, and to send the invitation again."
        )
    after = before.replace(policy=device.policy(), invitation=offered)
    terms = _changes(before, after)
    if offered and offered != before.invitation:
        terms.append(f"Check with the operator that its fingerprint is {offered.fingerprint}.")
    if terms:
        _agree(terms, yes)
        device.record(policy=after.policy, invitation=offered)
    print("Recorded." if terms else "There is nothing new to agree to.")


@app.command()
def up(
    folder: DeviceArgument,
    once: Annotated[bool, Option("--once", help="Answer what is waiting, and leave.")] = False,
) -> None:
    """Stay connected to the server, and answer what the policy allows."""
    with service():
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        from fedwear_client.deployment.folder import DeviceFolder
        from fedwear_client.deployment.node import serve

        device = DeviceFolder(folder)
        data = _recordings(device.consent(), device.card().name)
        with _cache_in(device.cache):
            serve(device, data.load, synthetic=data.synthetic, once=once)


@app.command()
def status(folder: DeviceArgument) -> None:
    """Show the owner their consent, what has been spent, and their own score."""
    from rich.console import Console

    from fedwear.budget.account import account, render
    from fedwear_client.deployment.consent_text import policy_terms
    from fedwear_client.deployment.folder import DeviceFolder, OwnScores

    device = DeviceFolder(folder)
    consent = device.consent()
    verb = "withdrew" if consent.withdrawn else "agreed to this"
    print(f"The owner of {device.card().name} {verb} on {consent.at:%Y-%m-%d at %H:%M} UTC.")
    _agree(() if consent.withdrawn else policy_terms(consent.policy), yes=True)
    if invitation := consent.invitation:
        peers = f", with {len(invitation.roster)} devices" if invitation.roster else ""
        helper = f" Helper: {invitation.helper_address}." if invitation.helper_key else ""
        print(f"Server: {invitation.address}{peers}.{helper}")
    Console().print(render(account(folder)))
    if device.scores.exists():
        own = OwnScores.read(device.scores)
        seen = "It trained on these recordings" if own.trained_on_it else "It never saw them"
        print(f"{device.model} on your labelled recordings. {seen}.")
        for task, scores in own.tasks.items():
            figures = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
            print(f"  {task}: {figures or 'no labels'}")


@app.command()
def withdraw(folder: DeviceArgument, yes: Yes = False) -> None:
    """Leave for good, and tell the server. A device that is up stops, and sends nothing more."""
    from fedwear_client.deployment.enrolment import give_notice
    from fedwear_client.deployment.folder import DeviceFolder
    from fedwear_common.https import Declined

    keep_loopback_direct()
    device = DeviceFolder(folder)
    invitation = device.consent().invitation
    deleted = "This device's keys and prepared copies of your recordings will be deleted."
    _agree([deleted, "Your recordings, the record of what was spent, and the model stay."], yes)
    notice, told = device.withdraw(), ""
    if invitation and notice:
        try:
            give_notice(invitation, notice)
            told = " The server has been told."
        except (ConnectionError, Declined) as error:
            told = f" The server could not be told ({error}). Run this again later to tell it."
    print(f"Withdrawn.{told}")
