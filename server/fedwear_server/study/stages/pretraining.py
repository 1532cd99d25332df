"""Training the encoder without labels. No instruction of this stage reads one."""

from fedwear_common.learning.objectives import OBJECTIVES
from fedwear_common.learning.trial import check_loss
from fedwear_common.protocol.tasks import LossSpec, Train
from fedwear_server.study.design import Design
from fedwear_server.study.stages.dp_sgd import dp_sgd_step
from fedwear_server.study.stages.fedavg import fedavg_step
from fedwear_server.study.stages.reshaping import reshape_step
from fedwear_server.study.stages.step import Step


def pretraining_steps(design: Design) -> list[Step]:
    settings, privacy, spec = design.settings.pretrain, design.settings.privacy, design.spec
    if spec.architecture.encoder == "none" or (design.private and not privacy.shares.pretrain):
        return []
    loss = LossSpec(
        objective=settings.objective,
        encoder=True,
        views=settings.views,
        temperature=settings.temperature,
        neighbours=settings.neighbours,
        teacher=design.teacher.snapshot() if design.teacher else None,
    )
    if design.private:
        step = dp_sgd_step(design, "pretrain", loss, privacy.pretrain)
    else:
        train = Train(loss=loss, training=settings.shared(), precision=settings.precision)
        step = fedavg_step(design, "pretrain", train)
    shape = OBJECTIVES[settings.objective].projection
    widths = shape(design.first_model(), loss, design.settings.model.projection)
    projected = spec.replace(architecture=spec.architecture.replace(projection=widths))
    if step.rounds:
        check_loss(projected, loss, by_segment=design.by_segment)
    steps = [reshape_step("pretrain", projected), step, reshape_step("pretrain", spec)]
    return steps if step.rounds else []
