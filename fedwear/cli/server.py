"""`fedwear server init`, `enrol`, `revoke`, `up`, `status` and `run`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from fedwear.cli import options
from fedwear.cli.service import keep_loopback_direct, service
from fedwear_common.errors import StudyError

app = Typer(help="Run studies on real devices.", no_args_is_help=True)

Folder = Annotated[Path, Argument(help="The server's folder.")]


@app.command()
def init(
    folder: Folder,
    address: Annotated[str, Option(metavar="HOST:PORT", help="What devices will dial.")],
    listen: Annotated[str | None, Option(metavar="IP", help="Default: all interfaces.")] = None,
    superlink_port: Annotated[int, Option(min=1, max=65535, help="On loopback.")] = 9093,
) -> None:
    """Make the server's folder, certificates and keys."""
    from fedwear_server.deployment.folder import ServerFolder

    ServerFolder.create(folder, address, listen, superlink_port)
    print(f"Made {folder}. Next, enrol the devices' cards.")


def _announce(invitation: Path) -> None:
    from fedwear_common.protocol.identities import Invitation

    print(f"Send {invitation} to every enrolled device.")
    print(f"Its fingerprint is {Invitation.read(invitation).fingerprint}.")


@app.command()
def enrol(
    folder: Folder, cards: Annotated[list[Path], Argument(help="Devices' card.json files.")]
) -> None:
    """Admit devices, and write the invitation that every device's owner approves."""
    from fedwear_common.protocol.identities import Card
    from fedwear_server.deployment.folder import ServerFolder

    invitation = ServerFolder(folder).change(enrol=cards)
    for card in map(Card.read, cards):
        print(f"Enrolled {card.name}, with the fingerprint {card.fingerprint}.")
    _announce(invitation)


@app.command()
def revoke(folder: Folder, names: Annotated[list[str], Argument(help="Devices' names.")]) -> None:
    """Shut devices out, at once and for good."""
    from fedwear_server.deployment.folder import ServerFolder

    invitation = ServerFolder(folder).change(revoke=names)
    print("Revoked.")
    _announce(invitation)


@app.command()
def up(folder: Folder) -> None:
    """Run the SuperLink and nginx, so that enrolled devices can connect."""
    with service():
        from fedwear_server.deployment.folder import ServerFolder
        from fedwear_server.deployment.supervisor import supervise

        supervise(ServerFolder(folder))


@app.command()
def status(folder: Folder) -> None:
    """List the enrolled devices, and whether each is connected. Exits with 1 if it is not up."""
    from fedwear_common.flower.internals import Unreachable
    from fedwear_server.deployment.folder import ServerFolder

    keep_loopback_direct()
    server = ServerFolder(folder)
    try:
        nodes = server.control().nodes()
    except Unreachable:
        raise StudyError(server.not_up) from None
    for name, card in server.devices().items():
        online = card.node_key in nodes and nodes[card.node_key].status == "online"
        print(f"{name}\t{'connected' if online else 'away'}")


@app.command()
def run(
    context: Context,
    folder: Folder,
    out: options.Out = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.Sensors = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    test_subjects: options.TestSubjects = None,
    validation_subjects: options.ValidationSubjects = None,
    resume: options.Resume = False,
    from_run: options.FromRun = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    unit: options.Unit = None,
    trust: options.Trust = None,
    deadline: Annotated[float, Option(min=1, max=43200, help="Seconds for one answer.")] = 120,
    wait: Annotated[float, Option(min=0, help="Seconds to wait for enough devices.")] = 3600,
    quorum: Annotated[
        int | None, Option(min=1, help="Devices to start a round. Default: over two thirds.")
    ] = None,
) -> None:
    """Run a study on the enrolled devices."""
    from rich.console import Console

    from fedwear_server.deployment.deployment import deploy
    from fedwear_server.deployment.federation import Patience
    from fedwear_server.deployment.folder import ServerFolder
    from fedwear_server.launch.planning import fresh_folder
    from fedwear_server.reports.summary import summary
    from fedwear_server.reports.terminal import TerminalProgress
    from fedwear_server.results.run_folder import CONFIG_FILE

    keep_loopback_direct()
    out, patience = out if out or resume else fresh_folder(), Patience(deadline, wait, quorum)
    try:
        with TerminalProgress() as progress:
            chosen = options.chosen(context)
            results = deploy(ServerFolder(folder), chosen, out, patience, progress, resume=resume)
    except (KeyboardInterrupt, StudyError) as error:
        print(f"fedwear: {str(error) or 'Interrupted.'}", file=sys.stderr)
        if out and (out / CONFIG_FILE).exists():
            command = ["fedwear", "server", "run", str(folder), "--resume", "--out", str(out)]
            print(f"Continue with: {shlex.join(command)}", file=sys.stderr)
        raise Exit(1 if isinstance(error, StudyError) else 130) from None
    Console().print(summary(results), crop=False)
