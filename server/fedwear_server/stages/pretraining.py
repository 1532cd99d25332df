"""Self-supervised pretraining of the encoder. No instruction of it reads a label."""

from fedwear_common.tasks import Goal, Train
from fedwear_server.design import Design
from fedwear_server.stages.averaging import averaging_step
from fedwear_server.stages.descent import descent_step
from fedwear_server.stages.step import Step


def pretraining_steps(design: Design) -> list[Step]:
    settings, privacy = design.settings.pretrain, design.settings.privacy
    goal = Goal(
        objective=settings.objective,
        parts=("encoder", "projection"),
        views=settings.views,
        temperature=settings.temperature,
    )
    if design.settings.model.encoder == "none":
        return []
    if design.private:
        step = descent_step(design, "pretrain", goal, privacy.pretrain)
        return [step] if privacy.shares.pretrain else []
    return [averaging_step(design, "pretrain", Train(goal=goal, training=settings.shared()))]
