"""The range and precision of long vectors without noise, which then need fewer bytes.

Each limit holds for any data. It follows from the task, so a server cannot lower it to make a
device with large values refuse.
"""

from math import floor, log2

from fedwear_common.learning.spec import Contract
from fedwear_common.privacy.mechanism import Resolution
from fedwear_common.protocol.tasks import Gram, Task, Train

# A Gram matrix adds up at most this many windows, whose scaled inputs and scores are clamped.
_GRAM_WINDOWS, _LARGEST_INPUT, _LARGEST_SCORE = 2048, 20, 50
_GRAM_STEP = 2.0**-14  # Far below any ridge penalty.
_ADAM_REACH = 8  # No step of Adam moves a weight by this many learning rates.


def resolution(task: Task, contract: Contract) -> Resolution | None:
    """Returns None for a task whose values have no known limit, and so keep all 64 bits."""
    if isinstance(task, Gram):
        scored = any(t.name == task.target and t.kind == "regression" for t in contract.targets)
        largest = _LARGEST_SCORE if scored else _LARGEST_INPUT
        return Resolution(limit=_GRAM_WINDOWS * largest**2, step=_GRAM_STEP)
    if isinstance(task, Train) and (task.loss.objective, task.training.optimiser) == (
        "simclr",
        "adam",
    ):
        return _contrastive_update(task)
    return None


def _contrastive_update(task: Train) -> Resolution:
    """Bounds the change of the weights and the loss, both of which are weighted by the windows."""
    training = task.training
    windows = 1.5 * training.batch_size * training.steps  # An epoch's batches are evened out.
    loss = 2 / task.loss.temperature + log2(3 * training.batch_size)
    change = _ADAM_REACH * training.learning_rate * training.steps
    # A small share of what one batch's step adds, as a power of two so that counts stay exact.
    step = 2.0 ** floor(log2(min(training.learning_rate * training.batch_size, 1)) - 7)
    return Resolution(limit=windows * max(loss, change), step=step)
