"""`fedwear device init`, `approve`, `up`, `status` and `withdraw`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import Annotated

from typer import Argument, Option, Typer, confirm

from fedwear.cli import options
from fedwear.cli.service import service
from fedwear_common.errors import InputError

app = Typer(help="Take part in studies with one person's recordings.", no_args_is_help=True)

Folder = Annotated[Path, Argument(help="The device's folder.")]
Yes = Annotated[bool, Option("--yes", help="The owner has read the terms, and agrees.")]


@contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    """So that no copy of the signals is left where withdrawing would not delete it."""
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


@app.command()
def init(
    folder: Folder,
    name: Annotated[str, Option(help="What the server calls it. Use a pseudonym.")],
    data: Annotated[str, Option(metavar="PATH", help="The owner's recordings and labels.")],
    epsilon: Annotated[float | None, Option(help="The lifetime budget. Default: 8.")] = None,
    delta: options.Delta = None,
    unit: options.Unit = None,
    segment_seconds: Annotated[
        float | None, Option(help="With --unit segment. Default: 8.")
    ] = None,
    trust: options.Trust = None,
    sensors: options.Sensors = None,
    smallest_cohort: Annotated[int | None, Option(help="Default: 3.")] = None,
    share_score: Annotated[bool, Option("--share-score", help="Tell the server my score.")] = False,
    most_scores: Annotated[
        int | None, Option(help="With --share-score: how many in all. Default: 20.")
    ] = None,
    no_dp: Annotated[bool, Option("--allow-no-dp", help="Join studies without DP too.")] = False,
    yes: Yes = False,
) -> None:
    """Record the owner's consent, and make the device's keys and its card for the server."""
    from pydantic import ValidationError

    from fedwear.owner_data import OwnerData
    from fedwear_client.core.policy import Policy
    from fedwear_client.deployment.consent_text import policy_terms
    from fedwear_client.deployment.folder import CARD_FILE, DeviceFolder

    given = {
        "private": not no_dp,
        "epsilon": epsilon,
        "delta": delta,
        "unit": unit,
        "segment_seconds": segment_seconds,
        "trust": trust,
        "sensors": sensors and sensors.split(","),
        "smallest_cohort": smallest_cohort,
        "share_score": share_score,
        "most_scores": most_scores,
    }
    if most_scores is not None and not share_score:
        raise InputError("--most-scores counts what --share-score lets out. Add it, or neither.")
    if no_dp and epsilon is not None:
        raise InputError("No --epsilon binds a device that has --allow-no-dp. Leave one out.")
    try:
        policy = Policy.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag} {first['input']}: {first['msg']}.") from None
    own = OwnerData.open(data, name)

    def ask() -> None:
        with TemporaryDirectory() as scratch, _cache_in(Path(scratch)):
            own.check()
        _agree([f"This device uses the recordings in {own.location}.", *policy_terms(policy)], yes)

    card = DeviceFolder.create(folder, name, own.location, policy, ask).card()
    print(f"Send {folder / CARD_FILE} to the server's operator, as {name}.json.")
    print(f"Its fingerprint is {card.fingerprint}.")


@app.command()
def approve(
    folder: Folder,
    invitation: Annotated[Path | None, Argument(help="The server's invitation.json.")] = None,
    yes: Yes = False,
) -> None:
    """Agree to a server and its devices, or to a changed policy.toml."""
    from fedwear_client.deployment.consent_text import invitation_terms, policy_terms
    from fedwear_client.deployment.folder import DeviceFolder
    from fedwear_common.protocol.identities import Invitation

    device = DeviceFolder(folder)
    consent, policy = device.standing_consent(), device.policy()
    offered = Invitation.read(invitation) if invitation else consent.invitation
    terms = list(policy_terms(policy)) if policy != consent.policy else []
    if offered:
        terms += invitation_terms(device.card(), consent.invitation, offered)
    if terms:
        _agree(terms, yes)
        device.record(policy=policy, invitation=offered)
    print("Recorded." if terms else "There is nothing new to agree to.")


@app.command()
def up(folder: Folder) -> None:
    """Stay connected to the server, and answer what the policy allows."""
    with service():
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        from fedwear.owner_data import OwnerData
        from fedwear_client.deployment.folder import DeviceFolder
        from fedwear_client.deployment.node import serve

        device = DeviceFolder(folder)
        data = OwnerData.open(device.consent().data, device.card().name)
        with _cache_in(device.cache):
            serve(device, data.load, synthetic=data.synthetic)


@app.command()
def status(folder: Folder) -> None:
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
        print(f"Server: {invitation.address}, with {len(invitation.roster)} devices.")
    Console().print(render(account(folder)))
    if device.scores.exists():
        own = OwnScores.read(device.scores)
        seen = "It trained on these recordings" if own.trained_on_it else "It never saw them"
        print(f"{device.model} on your labelled recordings. {seen}.")
        for task, scores in own.tasks.items():
            figures = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
            print(f"  {task}: {figures or 'no labels'}")


@app.command()
def withdraw(folder: Folder, yes: Yes = False) -> None:
    """Leave for good. A device that is up stops, without sending what it is working on."""
    from fedwear_client.deployment.folder import DeviceFolder

    device = DeviceFolder(folder)
    device.consent()
    deleted = "This device's keys and prepared copies of your recordings will be deleted."
    _agree([deleted, "Your recordings, the record of what was spent, and the model stay."], yes)
    device.withdraw()
    print("Withdrawn.")
