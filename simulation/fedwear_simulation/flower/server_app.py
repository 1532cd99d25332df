"""The study of `fedwear simulate`, with Flower carrying its messages."""

import logging
import os
import sys
from concurrent.futures import Future
from threading import Thread

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from rich.console import Console

from fedwear_common.errors import InputError, StudyError
from fedwear_common.flower.internals import hasten_simulation
from fedwear_simulation.flower.caller import Caller
from fedwear_simulation.flower.nodes import Nodes
from fedwear_simulation.flower.run_config import Choice

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    hasten_simulation()
    # Ray is yet to start. It would run the workers at a low priority, behind any other program.
    os.environ.setdefault("RAY_worker_niceness", "0")
    try:
        if caller := Caller.of(context.run_id):
            caller.adopt()
        _simulate(Choice.read(context.run_config, at_home=caller is not None), Nodes(grid))
    except (InputError, StudyError, OSError) as error:
        print(f"fedwear: the run failed. {error}", file=sys.stderr)
        # Raising marks the run as failed. Flower would bury the message under a traceback.
        logging.getLogger("flwr").disabled = True
        raise


def _simulate(choice: Choice, nodes: Nodes) -> None:
    # Ray and the workers start up while torch is imported and the data is read.
    awake: Future[list[int]] = Future()

    def wake() -> None:
        try:
            awake.set_result(nodes.wake())
        except Exception as error:
            awake.set_exception(error)

    Thread(target=wake, daemon=True).start()
    from fedwear_server.reports.summary import summary
    from fedwear_server.reports.terminal import TerminalProgress
    from fedwear_simulation.simulation import Simulation

    simulation = Simulation.plan(choice.settings, choice.out, resume=choice.resume)
    print(f"Run folder: {simulation.folder}")
    subjects = simulation.dataset.subjects
    with TerminalProgress(print) as progress:
        results = simulation.run(
            lambda population: nodes.link(awake.result(), subjects, population.pack()), progress
        )
    Console(width=100).print(summary(results), crop=False)
