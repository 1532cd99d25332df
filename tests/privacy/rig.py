"""Real devices that hold hand-made windows, and real runs in this process."""

from functools import lru_cache
from uuid import uuid4

import numpy as np
import torch

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.core.admission import ReceivedInstruction
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import Policy
from fedwear_client.recordings.prepared import Labels, Prepared, Spans
from fedwear_common.learning.dimensions import dimension
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.privacy.mechanism import Noise
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity
from fedwear_common.protocol.tasks import Evaluate, Gradient, LossSpec
from fedwear_common.settings.schema import Architecture
from fedwear_common.targets.kinds import Classification, Regression
from fedwear_server.aggregation.federation import Federation
from fedwear_server.aggregation.helper_sum import local_helper
from fedwear_server.study.progress import Silent
from fedwear_simulation.hosts.exchange import LocalLink
from fedwear_simulation.hosts.inline import host
from fedwear_simulation.simulation import Simulation

ROWS, CLASSES = 50, ("sit", "walk", "run")
LINEAR = Gradient(loss=LossSpec(targets=("activity",)))
FINETUNE = Gradient(loss=LossSpec(targets=("activity",), encoder=True))
PRETRAIN = Gradient(loss=LossSpec(objective="simclr", encoder=True))
OPEN = Policy(private=False, require_masks=False, smallest_cohort=1, colluders=0)


def alike(count, seed=0):
    """Near-identical windows: what a contrastive loss is most sensitive on."""
    wave = np.sin(np.arange(ROWS)[:, None] * [0.3, 0.5, 0.2]) / 3 - [0, 0, 1]
    return (wave + np.random.default_rng(seed).normal(0, 1e-3, (count, ROWS, 3))).astype("f")


def recorded(windows, labels=None):
    """Each window is a segment, with an activity and a fatigue score unless its label is -1."""
    labels = np.zeros(len(windows)) if labels is None else np.asarray(labels, float)
    first, kept = np.arange(len(windows)) * ROWS, labels >= 0
    spans = first[kept], first[kept] + ROWS, labels[kept]
    both = {"activity": Labels(*spans, CLASSES), "fatigue": Labels(*spans)}
    stretches = Spans(first, first + ROWS, np.zeros(len(first)))
    return lambda _: Prepared(windows.reshape(-1, 3), stretches, both)


@lru_cache
def model(encoder="strided", rate=50, components=False):
    activity = Classification(name="activity", window=ROWS, hop=ROWS, classes=CLASSES)
    fatigue = Regression(name="fatigue", window=ROWS, hop=ROWS, range=(0, 2))
    contract = Contract(
        sensors=("acc",), rate=rate, window=ROWS, hop=ROWS, targets=(activity, fatigue)
    )
    made = Model.initial(
        ModelSpec(
            contract=contract, architecture=Architecture(encoder=encoder), components=components
        ),
        0,
    )
    for weight in made.head_list.parameters():
        torch.nn.init.normal_(weight, std=0.02, generator=torch.Generator().manual_seed(0))
    return made


def asking(task=LINEAR, unit="subject", *, on=None, cohort=("a",), **noise):
    """Local noise without masks, unless `trust` says otherwise."""
    on, noise = on or model(), {"trust": "local", "multiplier": 10, "clip": 0.01} | noise
    return Instruction(
        stage="test",
        cohort=cohort,
        disclosure="summed" if noise["trust"] == "local" else "masked",
        spec=on.spec,
        weights=on.weights(),
        task=task,
        dimension=dimension(task, on),
        noise=Noise(unit=unit, **noise),
    )


def plain(task, **fields):
    """The same without noise."""
    return asking(task).replace(noise=None, **fields)


OWN_SCORE = plain(Evaluate(target="activity"), disclosure="individual")


def mechanism(instruction):
    return ReceivedInstruction.unpack(instruction.pack()).mechanism


def device(folder, load=None, policy=OPEN, **fields):
    ledger = Ledger.create(folder / f"{uuid4().hex}.sqlite")
    backend = TorchBackend("a", load or recorded(alike(4)), bytes(32))
    return Device("a", backend, policy, ledger, bytes(32), {}, **fields)


def answer(device, instruction):
    request = Request(notes={"a": b""}, contributors=("a",), instruction=instruction.pack())
    return device.answer(request, b"")[0]


def sent(device, instruction):
    response = answer(device, instruction)
    assert not response.refusals
    return mechanism(instruction).decode(response.words)


def steps(ledger):
    return sum(event.steps for event in ledger.events())


class Fleet:
    """Devices behind the real secure sum. Those in `silent` send no vector."""

    def __init__(self, folder, size, policy=OPEN, load=None, aggregation="peers"):
        identities = {f"s{index}": new_identity() for index in range(size)}
        self.roster = {name: public_identity(key) for name, key in identities.items()}
        load = load or recorded(alike(0))
        self.helper, pinned = local_helper(self.roster) if aggregation == "helper" else (None, None)
        self.devices = {
            name: Device(
                name,
                TorchBackend(name, load, key),
                policy,
                Ledger.create(folder / name, synced=False),
                key,
                dict(self.roster),
                helper_key=pinned,
            )
            for name, key in identities.items()
        }
        self.cohort, self.silent, self.states, self.heard = tuple(identities), (), {}, []
        self.federation = Federation(self.carry, self.roster, self.helper)

    def carry(self, request):
        for name in request.notes:
            if not (name in self.silent and name in request.contributors):
                state = self.states.get(name, b"")
                response, self.states[name] = self.devices[name].answer(request, state)
                self.heard.append(response)
                yield response

    def sum(self, instruction):
        return self.federation.sum(instruction)


def simulate(out, settings=(), *, resume=False, through=host):
    small = {"data.source": "synthetic:4", "data.sensors": "acc", "data.tasks": "activity"}
    small |= {"data.test_subjects": "none", "data.window": 2, "privacy.linear.rounds": 3}
    small |= {
        "privacy.epsilon": 2,
        "privacy.insist": True,
        "privacy.shares.pretrain": 0,
        "privacy.shares.finetune": 0,
    }
    plan = Simulation.plan(small | dict(settings), out, resume=resume)
    return plan.run(lambda population: LocalLink(through, population.pack()), Silent())
