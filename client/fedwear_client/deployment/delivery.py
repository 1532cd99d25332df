"""A finished study's model, kept on the device and scored there for its owner."""

import logging

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.backends.pytorch.evaluation import own_scores
from fedwear_client.core.device import Device
from fedwear_client.deployment.folder import DeviceFolder, OwnScores
from fedwear_common.learning.dimensions import dimension
from fedwear_common.learning.model_file import load_model
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.tasks import Evaluate
from fedwear_common.storage import write_atomically

log = logging.getLogger(__name__)


def keep_model(device: Device, folder: DeviceFolder, content: bytes, *, trained: bool) -> None:
    draft = folder.model.with_suffix(".new")
    try:
        write_atomically(draft, content)
        model, _ = load_model(draft, device.policy.admit_model)
        folder.install_model(draft)
    finally:
        draft.unlink(missing_ok=True)
    log.info("The study's model is in %s.", folder.model)
    backend, tasks = TorchBackend(device.subject, device.backend.load, device.identity), {}
    try:
        for name in model.spec.contract.tasks:
            task = Evaluate(target=name)
            own = Instruction(
                stage="",
                cohort=(),
                spec=model.spec,
                weights=model.weights(),
                task=task,
                dimension=dimension(task, model),
            )
            tasks[name] = own_scores(name, backend.context(own))
        OwnScores(trained_on_it=trained, tasks=tasks).write(folder.scores)
    except Exception:  # Whether scoring fails may depend on the data, so it must not show.
        log.exception("The model could not be scored.")
