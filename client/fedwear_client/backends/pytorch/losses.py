"""The loss that an instruction names, on some of a subject's windows."""

import torch
from torch import Tensor

from fedwear_client.backends.pytorch.context import TaskContext
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.losses import augmenter
from fedwear_common.learning.objectives import OBJECTIVES
from fedwear_common.learning.objectives.batch import Batch, Loss
from fedwear_common.protocol.tasks import LossSpec


def pretraining_loss(spec: LossSpec, context: TaskContext, indices: Indices) -> Loss:
    assert spec.objective is not None
    model, examples = context.model, context.examples(None)
    windows = neighbours = examples.take(model, indices)
    if spec.neighbours and not context.mechanism.by_segment:  # A segment's views stay inside it.
        neighbours = examples.take(
            model, examples.windows.nearby(indices, spec.neighbours, context.rng)
        )
    batch = Batch(windows, neighbours, augmenter(spec, model, context.rng))
    return OBJECTIVES[spec.objective].loss(model, batch, spec)


def head_losses(spec: LossSpec, context: TaskContext, target: str, indices: Indices) -> Tensor:
    """Returns each window's loss, which is zero if it has no label.

    A loss depends on its own window and label alone, and takes as long with a label as without.
    """
    model, examples = context.model, context.examples(target)
    if spec.encoder:
        embedded = model.embed(examples.take(model, indices), augmenter(spec, model, context.rng))
        inputs = torch.cat([embedded, examples.features(model, indices)], 1)
    else:
        inputs = examples.inputs(model, indices)
    labels = examples.labels[indices].to(inputs.device)
    labelled = torch.from_numpy(examples.labelled[indices]).to(inputs)
    return model.heads[target].losses(inputs, labels, spec.smoothing) * labelled
