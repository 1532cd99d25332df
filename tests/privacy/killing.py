"""Kills a device with SIGKILL at each line of an answer in turn, on one ledger.

Prints, for each death: whether it had begun to compute, and the steps that its ledger then holds.
"""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import torch

from privacy import rig

WATCHED = ("core/device.py", "core/ledger.py")


def answer_until(line, device, instruction, computing):
    lines = count()

    def trace(frame, event, _):
        if frame.f_code.co_name == "release":
            computing.touch()
        if not frame.f_code.co_filename.endswith(WATCHED):
            return None
        if event == "line" and next(lines) == line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    rig.answer(device, instruction)


if __name__ == "__main__":
    torch.set_num_threads(1)
    device, computing = rig.device(Path(sys.argv[1])), Path(sys.argv[1], "computing")
    instruction = rig.asking(on=rig.model("none"), planned_steps=1000)
    rig.answer(device, instruction)
    for line in count():
        computing.unlink(missing_ok=True)
        if not (child := os.fork()):
            answer_until(line, device, instruction, computing)
            os._exit(0)
        if os.waitpid(child, 0)[1] != signal.SIGKILL:
            break
        print(int(computing.exists()), rig.steps(device.ledger), flush=True)
