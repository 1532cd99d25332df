"""A run on real devices, from what the user asked for to the model on each of them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedwear_common.errors import InputError, StudyError
from fedwear_common.settings.recipes import Layer
from fedwear_common.storage import exclusive, is_locked
from fedwear_server.deployment.availability import Availability
from fedwear_server.deployment.federation import LiveFederation
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.deployment.helper_rounds import HelperFederation
from fedwear_server.deployment.listing import listed
from fedwear_server.deployment.peer_rounds import PeerFederation
from fedwear_server.deployment.proposals import Proposer
from fedwear_server.deployment.source import DeviceSource
from fedwear_server.deployment.status import (
    Patience,
    StudyFolder,
    StudyStatus,
    current_status,
    study_lock,
)
from fedwear_server.deployment.tracker import Tracker
from fedwear_server.launch.finishing import drop_scores
from fedwear_server.launch.run import Run
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import CONFIG_FILE, METRICS_FILE
from fedwear_server.study.progress import Progress, Silent

DeployedRun = Run[DeviceSource]
BUSY = "Another study is running. Wait for it, or end it with `fedwear server stop`."


def plan_run(server: ServerFolder, chosen: Layer, out: Path | None, *, resume: bool) -> DeployedRun:
    """Checks a study against the server's register. No device is asked."""
    run = Run.open(chosen, out, partial(DeviceSource.open, server), resume=resume)
    if run.studies[0].design.aggregation == "helper" and not server.site().helper:
        raise InputError(
            f"{server.path}: the study needs a helper, and this server has none. Pair one with "
            "`fedwear server pair`, or add --set federation.aggregation=peers."
        )
    run.check_prospects()
    return run


def deploy(run: DeployedRun, patience: Patience, progress: Progress) -> Results | None:
    """Runs a study on the devices, and sends them the model.

    Returns None if the run had already finished, and only the model was sent again.
    """
    with _turn(run, progress):
        return _conduct(run, _tracker(run, patience, progress))


def hand_over(run: DeployedRun, patience: Patience) -> None:
    """Writes a run's settings, and leaves the rest to `fedwear server up`."""
    with _turn(run, Silent()):
        if not is_locked(run.source.server.path):
            raise InputError(run.source.server.not_up)
        _tracker(run.saved(), patience, Silent())


def continue_study(server: ServerFolder, progress: Progress) -> None:
    """Goes on with the server's current study: to its end, or for the devices that it missed."""
    with exclusive(study_lock(server), BUSY):
        folder = StudyFolder.current(server)
        if not folder or not (status := folder.status()) or status.state == "stopped":
            return
        tracker = Tracker(folder, status, progress)
        with _recording_a_stop(tracker):
            if not Path(status.run, CONFIG_FILE).exists():
                raise InputError(f"{status.run}: it has no {CONFIG_FILE}. Run the study anew.")
            run = plan_run(server, {}, Path(status.run), resume=True)
        progress.note(f"Going on with the study in {status.run}.")
        _conduct(run, tracker, only_missed=True)


def meet_devices(run: DeployedRun, fleet: Fleet) -> Availability:
    """Returns what keeps track of a run's devices. Raises InputError if the server is not up."""
    server = run.source.server
    fleet.refresh()
    if not fleet.up:
        raise InputError(server.not_up)
    proposer = Proposer(run.studies[0], run.folder, _folder(run), server.enrolment_secret())
    return Availability(fleet, proposer)


def check_held_out(run: DeployedRun, availability: Availability) -> None:
    """Refuses to hold devices out for nothing. Named test devices may be for their owners' sake."""
    split = run.studies[0].design.split
    if shy := [name for name in split.validation if availability.declined(name, "score")]:
        raise InputError(
            "Validation devices must share their scores, and these do not, or have too few "
            f"left: {listed(shy)}. Ask their owners, or change --validation-subjects."
        )
    mute = (
        availability.declined(s, "score") and availability.declined(s, "pool") for s in split.test
    )
    if split.test and not run.source.named_test and all(mute):
        raise InputError(
            f"Every fifth device would be held out ({listed(split.test)}), and none would give a "
            "score. Give --test-subjects none, or three or more, or one that has --share-score."
        )


def _folder(run: DeployedRun) -> StudyFolder:
    return StudyFolder.of(run.source.server, run.config.origin.id or str(run.folder))


@contextmanager
def _turn(run: DeployedRun, progress: Progress) -> Iterator[None]:
    """Takes the server's study lock. It waits for this same run, or for one that has finished."""
    server = run.source.server
    if is_locked(study_lock(server)) and (status := current_status(server)):
        if status.run == str(run.folder):
            progress.note("The server is already going on with this run. Waiting for it.")
        elif status.busy:
            raise InputError(BUSY)
    with exclusive(study_lock(server)):
        yield


def _tracker(run: DeployedRun, patience: Patience, progress: Progress) -> Tracker:
    """Makes a run the server's current study."""
    folder, design = _folder(run), run.studies[0].design
    status = folder.status() or StudyStatus(run="")
    finished = status.state == "finished" and (run.folder / METRICS_FILE).exists()
    status = status.replace(
        run=str(run.folder),
        state="finished" if finished else "starting",
        reason="",
        patience=patience,
        together=design.aggregation != "helper",
        guarantee=design.guarantee,
        budget=design.settings.privacy.epsilon,
    )
    folder.save(status)
    folder.make_current()
    return Tracker(folder, status, progress)


@contextmanager
def _recording_a_stop(tracker: Tracker) -> Iterator[None]:
    """Records an end that the operator must act on. After any other, `server up` goes on."""
    try:
        yield
    except (InputError, StudyError, KeyboardInterrupt) as error:
        if tracker.status.busy:
            tracker.update(state="stopped", needed=0, reason=str(error) or "It was interrupted.")
        raise


def _conduct(run: DeployedRun, tracker: Tracker, *, only_missed: bool = False) -> Results | None:
    before, results = tracker.status, None
    finished = before.state == "finished"
    if finished and only_missed:  # Those who are still away get no time to return.
        tracker.away_seconds = 0
    with (
        _recording_a_stop(tracker),
        closing(Fleet(run.source.server, before.patience.deadline)) as fleet,
    ):
        availability = meet_devices(run, fleet)
        federation = _federation(run, fleet, availability, tracker)
        if not (finished or (run.folder / METRICS_FILE).exists()):
            run = _assembled(run, federation, availability)
        unscored = set(before.unscored if finished else ())
        if not finished or unscored:
            results = run.execute(lambda *_: federation, tracker)
            unscored = federation.unscored & unscored if finished else federation.unscored
        everyone = (*run.source.subjects, *availability.late)
        wanted = before.undelivered if finished and only_missed else everyone
        tracker.update(
            state="finished", needed=0, unscored=tuple(sorted(unscored)), undelivered=wanted
        )
        if not unscored:
            drop_scores(run.folder)
        waiting = federation.deliver(run.folder, wanted)
        tracker.update(undelivered=tuple(waiting))
        federation.dismiss()
        users = sum(map(federation.can_use_model, (*run.source.subjects, *availability.late)))
        done = f"{users - len(waiting)} of {users} devices have the model in {run.folder}."
        tracker.note(f"{done} The server sends it to {listed(waiting)} later." if waiting else done)
    return results


def _federation(
    run: DeployedRun, fleet: Fleet, availability: Availability, tracker: Tracker
) -> LiveFederation:
    server, design = run.source.server, run.studies[0].design
    if design.aggregation != "helper":
        return PeerFederation(fleet, availability, design, tracker)
    helper, secret = server.site().helper, server.enrolment_secret()
    assert helper and secret
    return HelperFederation(fleet, availability, design, tracker, helper.ask, secret)


def _assembled(
    run: DeployedRun, federation: LiveFederation, availability: Availability
) -> DeployedRun:
    """Waits for the devices, and returns the run with what their greetings have shown."""
    if isinstance(federation, HelperFederation):  # The wait may be long, and must outlast a crash.
        run = run.saved()
    source = replace(run.source, training=federation.assemble())
    check_held_out(run, availability)
    origin = run.config.origin
    generated = {name for name, greeting in availability.greetings.items() if greeting.synthetic}
    synthetic = origin.synthetic or bool(generated)
    # A device that has not been heard from may be a real person's.
    others = {*source.subjects, *availability.late} - generated
    partly_real = origin.partly_real or (synthetic and bool(others))
    availability.synthetic = None if synthetic and partly_real else synthetic
    origin = origin.replace(synthetic=synthetic, partly_real=partly_real)
    config = run.config.replace(origin=origin)
    return replace(run, source=source, config=config)
