"""The length of the vector that a task gives for a model. The server and a device both need it."""

from fedwear_common.learning.discriminant import HeldOut
from fedwear_common.learning.head_statistics import statistic_size
from fedwear_common.learning.model import Model
from fedwear_common.protocol import tasks
from fedwear_common.targets.kinds import Classification
from fedwear_common.targets.tallies import Confusion, Errors


def gram_side(model: Model, target: str) -> int:
    """Returns the number of columns in a row of a head's inputs, 1, and its labels."""
    return model.heads[target].width + 1 + model.heads[target].outputs


def _blocks(task: tasks.Moments) -> int:
    return 1 + (task.moment == "both") + task.counted


def dimension(task: tasks.Task, model: Model) -> int:
    """Raises KeyError if the task names a target that the model lacks."""
    match task:
        case tasks.Moments(target=None):
            return len(model.scaling.centre) * _blocks(task)
        case tasks.Moments(target=str(target)):
            width = model.heads[target].width
            return (width if task.of == "inputs" else 1) * _blocks(task)
        case tasks.LabelCounts():
            return 2 * model.heads[task.target].outputs
        case tasks.Gram():
            side = gram_side(model, task.target)
            return side * (side + 1) // 2
        case tasks.LeaveOut():
            return len(task.penalties)
        case tasks.CrossValidate():
            return HeldOut.size(len(task.candidates))
        case tasks.Train() | tasks.Gradient():
            extras = tasks.TRAINING_EXTRAS if isinstance(task, tasks.Train) else 0
            return sum(weight.numel() for weight in model.trainable(task.loss)) + extras
        case tasks.HeadStatistic():
            return sum(1 + statistic_size(task, head) for head in model.heads.values())
        case tasks.Evaluate():
            own = model.spec.contract.target(task.target)
            return Confusion.size(own.outputs) if isinstance(own, Classification) else Errors.SIZE
    return 1
