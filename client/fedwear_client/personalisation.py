"""Adapting a classification head to one person, on their device. Nothing is sent."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedwear_client.backends.pytorch.examples import Examples, WindowCache
from fedwear_client.recordings.prepared import Labels, Prepared
from fedwear_client.recordings.windows import Windows
from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.targets.kinds import Classification
from fedwear_common.threads import one_thread

_CAUTION = 0.04  # The penalty on the change, as a share of a window's squared length.
_STEPS_A_WINDOW = 8
_MOST_A_CLASS = 512


@one_thread()
def adapt(model: Model, prepared: Prepared, target: Classification) -> dict[str, int]:
    """Changes the head's last layer, and returns how many windows of each class it learned from.

    The change is the ridge solution for what the head still gets wrong. It only moves evidence
    among the labelled classes, so the others' logits, and the mean of these, stay as they were.
    """
    head, length = model.heads[target.name], target.window
    windows = Windows.cut(prepared, length, max(1, length // _STEPS_A_WINDOW))
    examples = Examples(WindowCache(windows), target, lambda classes: classes >= 0)
    members = {
        index: rows[:: -(-len(rows) // _MOST_A_CLASS)]
        for index in range(len(target.classes))
        if len(rows := np.flatnonzero(examples.classes == index))
    }
    if len(members) < 2:
        found = (prepared.labels.get(target.name) or Labels.empty()).classes
        raise InputError(
            f"adapting {target.name} needs two or more of {', '.join(target.classes)}, each "
            f"labelled for at least {length / model.spec.contract.rate:g} s, and it has "
            f"{len(members)}. Its labels are: {', '.join((found or ['none'])[:30])}. "
            "Rename them, or label more."
        )
    known, chosen = list(members), np.concatenate(list(members.values()))
    *hidden, last = head.layers
    assert isinstance(last, nn.Linear)
    inputs = nn.Sequential(*hidden)(head.reduced(examples.inputs(model, chosen)))
    logits, targets = last(inputs), examples.labels[chosen]

    # Aim for the margin that the head usually answers with: heads differ in scale.
    lead = (logits.amax(1) - logits.mean(1)).mean() * head.outputs / (head.outputs - 1)
    wanted = (lead.clamp(min=1) * functional.one_hot(targets, head.outputs) - logits)[:, known]
    wanted = (wanted - wanted.mean(1, keepdim=True)).double()
    design = functional.pad(inputs, (0, 1), value=1).double()
    weighted = design.T / (targets.bincount()[targets] * len(known))  # Each class counts the same.
    gram = weighted @ design
    change = torch.linalg.solve(
        gram + _CAUTION * gram.trace() * torch.eye(len(gram)), weighted @ wanted
    )
    last.weight[known] += change[:-1].T.float()
    last.bias[known] += change[-1].float()
    return {target.classes[index]: len(rows) for index, rows in members.items()}
