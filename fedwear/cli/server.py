"""The `fedwear server` commands."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from fedwear.cli import options
from fedwear.cli.service import keep_loopback_direct, service
from fedwear_common.errors import InputError, StudyError

app = Typer(help="Run studies on real devices.", no_args_is_help=True)

ServerArgument = Annotated[Path, Argument(help="The server's folder.")]
_DAY = 86400


@app.command()
def init(
    folder: ServerArgument,
    address: Annotated[str, Option(metavar="HOST:PORT", help="What devices will dial.")],
    listen: options.Listen = None,
    superlink_port: Annotated[int, Option(min=1, max=65535, help="On loopback.")] = 9093,
    status_port: Annotated[
        int | None, Option(min=1, max=65535, help="Of the status page. Default: any free one.")
    ] = None,
    certificate: Annotated[
        Path | None, Option(metavar="PEM", help="A publicly trusted chain to use, with --key.")
    ] = None,
    key: Annotated[Path | None, Option(metavar="PEM", help="That certificate's key.")] = None,
) -> None:
    """Make the server's folder, certificates and keys."""
    from fedwear_server.deployment.folder import ServerFolder

    if (certificate is None) != (key is None):
        raise InputError("--certificate and --key go together. Give both, or neither.")
    public = (certificate, key) if certificate and key else None
    ServerFolder.create(folder, address, listen, superlink_port, status_port, public)
    print(f"Made {folder}. Next, start it and invite the participants.")


@app.command()
def pair(
    folder: ServerArgument, link: Annotated[str, Argument(help="From `fedwear helper invite`.")]
) -> None:
    """Use a helper, so that devices need not be online together. Do it before inviting them."""
    from fedwear_common.protocol.joining import JoinLink
    from fedwear_server.deployment.folder import INVITATION, ServerFolder

    keep_loopback_direct()
    server = ServerFolder(folder)
    known = server.site().helper
    print(f"Paired with the helper at {server.pair(JoinLink.parse(link)).address}.")
    if not known and server.devices():
        print("The devices that are already enrolled must approve it.")
        _announce(folder / INVITATION)


@app.command()
def invite(
    folder: ServerArgument,
    count: Annotated[int, Option(min=1, max=10_000, help="How many participants.")] = 1,
    days: Annotated[float, Option(min=0.01, max=3650, help="How long a link lasts.")] = 30,
) -> None:
    """Print a single-use link for each participant, and save it as a QR code."""
    import segno

    from fedwear_server.deployment.folder import INVITATION, ServerFolder

    server = ServerFolder(folder)
    first = server.site().enrolment_key is None
    links, codes = server.invite(count, days), folder / "invitations"
    codes.mkdir(mode=0o700, exist_ok=True)
    for link in links:
        print(link)
        code = segno.make_qr(str(link))
        code.save(str(codes / f"{link.name}.png"), scale=6)
        if sys.stdout.isatty():
            code.terminal(compact=True)
    notes = [f"Give each participant one link, privately. The QR codes are in {codes}."]
    if first and server.devices():
        notes.append(f"To share rounds with them, earlier devices approve {folder / INVITATION}.")
    print(*notes, sep="\n", file=sys.stderr)


def _announce(invitation: Path) -> None:
    from fedwear_common.protocol.identities import Invitation

    print(f"Send {invitation} to each device that has not approved it.")
    print(f"Its fingerprint is {Invitation.read(invitation).fingerprint}.")


@app.command()
def enrol(
    folder: ServerArgument, cards: Annotated[list[Path], Argument(help="Devices' card.json files.")]
) -> None:
    """Admit devices by their cards instead of by link, and write the invitation for them."""
    from fedwear_common.protocol.identities import Card
    from fedwear_server.deployment.folder import ServerFolder

    invitation = ServerFolder(folder).change(enrol=cards)
    for card in map(Card.read, cards):
        print(f"Enrolled {card.name}, with the fingerprint {card.fingerprint}.")
    _announce(invitation)


@app.command()
def revoke(
    folder: ServerArgument, names: Annotated[list[str], Argument(help="Devices' names.")]
) -> None:
    """Shut devices out, at once and for good, or cancel their unused links."""
    from fedwear_server.deployment.folder import ServerFolder

    server = ServerFolder(folder)
    invitation = server.change(revoke=names)
    print("Revoked.")
    if server.site().enrolment_key is None:
        _announce(invitation)


@app.command()
def up(folder: ServerArgument) -> None:
    """Stay up, so that devices can join and connect, and go on with an interrupted study."""
    with service():
        from fedwear_server.deployment.folder import ServerFolder
        from fedwear_server.deployment.supervisor import supervise

        supervise(ServerFolder(folder))


@app.command()
def status(folder: ServerArgument) -> None:
    """Show each device, and how the study is going. Exits with 1 if the server is not up."""
    from fedwear_common.flower.internals import Unreachable
    from fedwear_server.deployment.folder import PAGE_FILE, ServerFolder
    from fedwear_server.deployment.overview import Overview

    keep_loopback_direct()
    server = ServerFolder(folder)
    try:
        print(Overview.of(server).text())
    except Unreachable:
        raise StudyError(server.not_up) from None
    if (folder / PAGE_FILE).exists():
        print(f"Page: {(folder / PAGE_FILE).read_text()}")


@app.command()
def stop(folder: ServerArgument) -> None:
    """Stop the study that is running. `run --resume` continues it."""
    from fedwear_server.deployment.folder import ServerFolder
    from fedwear_server.deployment.status import StudyFolder

    server = ServerFolder(folder)
    server.site()
    study = StudyFolder.current(server)
    if not (study and (status := study.status()) and status.busy):
        raise InputError(f"{folder}: no study is running.")
    study.stop_file.touch()
    print(f"The study in {status.run} will stop before its next round.")


@app.command()
def run(
    context: Context,
    folder: ServerArgument,
    out: options.Out = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.SensorsOption = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    test_subjects: options.TestSubjects = None,
    validation_subjects: options.ValidationSubjects = None,
    resume: options.Resume = False,
    from_run: options.FromRun = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    trust: options.TrustOption = None,
    deadline: Annotated[float, Option(min=1, max=43200, help="Seconds for one answer.")] = 120,
    wait: Annotated[
        float | None,
        Option(min=0, help="Seconds to wait for enough devices: 3600, or no limit with a helper."),
    ] = None,
    quorum: Annotated[
        int | None, Option(min=1, help="Devices that a round needs. Default: over two thirds.")
    ] = None,
    keep_open: Annotated[
        float | None,
        Option(min=0, max=90 * _DAY, help="With a helper: seconds to take more answers than that."),
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Leave the study to `server up`.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check it, and spend nothing.")] = False,
    pilot: Annotated[
        str | None, Option(metavar="PATH", help="With --dry-run: recordings like the devices'.")
    ] = None,
) -> None:
    """Run a study on the enrolled devices."""
    from rich.console import Console

    from fedwear.dry_run import check_study
    from fedwear_server.deployment.deployment import deploy, hand_over, plan_run
    from fedwear_server.deployment.folder import ServerFolder
    from fedwear_server.deployment.status import Patience
    from fedwear_server.launch.planning import fresh_folder
    from fedwear_server.reports.summary import summary
    from fedwear_server.reports.terminal import TerminalProgress
    from fedwear_server.results.run_folder import CONFIG_FILE

    if pilot and not dry_run:
        raise InputError("--pilot is only checked by a dry run. Add --dry-run.")
    keep_loopback_direct()
    out = out if out or resume else fresh_folder()
    patience = Patience(deadline=deadline, wait=wait, quorum=quorum, keep_open=keep_open)
    try:
        planned = plan_run(ServerFolder(folder), options.chosen(context), out, resume=resume)
        if dry_run:
            for line in check_study(planned, patience, pilot):
                print(line)
        elif detach:
            hand_over(planned, patience)
            print(f"The server runs the study in {out}. See: fedwear server status {folder}")
        else:
            with TerminalProgress() as progress:
                results = deploy(planned, patience, progress)
            if results:
                Console().print(summary(results), crop=False)
    except (KeyboardInterrupt, StudyError) as error:
        print(f"fedwear: {str(error) or 'Interrupted.'}", file=sys.stderr)
        if out and (out / CONFIG_FILE).exists():
            command = ["fedwear", "server", "run", str(folder), "--resume", "--out", str(out)]
            print(f"Continue with: {shlex.join(command)}", file=sys.stderr)
        raise Exit(1 if isinstance(error, StudyError) else 130) from None
