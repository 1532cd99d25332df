"""The process in which `fedwear server up` goes on with its study."""

import logging
import sys
from pathlib import Path

from fedwear_common.errors import InputError, StudyError
from fedwear_server.deployment.deployment import continue_study
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.reports.terminal import TerminalProgress

log = logging.getLogger("fedwear_server")

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log.setLevel(logging.INFO)
    logging.getLogger("flwr").propagate = False  # It has a handler of its own.
    try:
        with TerminalProgress(lambda line: log.info("%s", line)) as progress:
            continue_study(ServerFolder(Path(sys.argv[1])), progress)
    except (InputError, StudyError) as error:
        log.error("%s", error)
        sys.exit(1)
