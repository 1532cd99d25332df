"""Giving the model another projection or other heads between stages."""

from functools import partial

from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.step import Step


def reshape_step(stage: str, spec: ModelSpec) -> Step:
    """Whatever still fits is kept."""
    return Step(stage, partial(_reshape, spec), cost=0)


def _reshape(spec: ModelSpec, rounds: Rounds) -> None:
    old, new = rounds.model, Model.initial(spec, rounds.settings.seed)
    new.adopt(old, ["scaling", "encoder", "scores"])
    for task, head in new.heads.items():
        if head.width == old.heads[task].width:
            alike = len(head.layers) == len(old.heads[task].layers)
            new.adopt(old, [task if alike else f"{task}.scaling"])
    rounds.model = new
