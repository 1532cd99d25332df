"""A device's part in each release of the private heads."""

import torch
from torch import Tensor

from fedwear_client.backends.pytorch.context import Blocks, TaskContext
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.head_statistics import UnitWindows, block, statistic_size
from fedwear_common.protocol.tasks import HeadStatistic


def head_statistic(task: HeadStatistic, context: TaskContext) -> Blocks:
    targets = context.model.heads
    if context.mechanism.by_segment:
        yield from context.by_segment(
            context.sample(context.examples(None)),
            lambda batch: [_block(task, context, name, batch, len(batch)) for name in targets],
        )
        return
    blocks = []
    for name in targets:
        examples = context.examples(name)
        blocks.append(_block(task, context, name, context.sample(examples, examples.labelled), 1))
    yield blocks


def _block(
    task: HeadStatistic, context: TaskContext, target: str, indices: Indices, units: int
) -> Tensor:
    model, examples = context.model, context.examples(target)
    device = model.scaling.centre.device
    if not len(indices):
        return torch.zeros(1, 1 + statistic_size(task, model.heads[target]), device=device)
    labelled = torch.from_numpy(examples.labelled[indices]).float()
    inputs = labelled[:, None] if task.of == "count" else examples.inputs(model, indices)
    parts = inputs, examples.labels[indices], labelled
    own = UnitWindows(*(part.to(device).unflatten(0, (units, -1)) for part in parts))
    return block(task, model, target, own, by_segment=context.mechanism.by_segment)
