"""Giving the model another projection or other heads between stages."""

from functools import partial

from fedwear_common.learning.heads import RegressionHead
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.step import Step


def reshape_step(stage: str, spec: ModelSpec) -> Step:
    """Plans a change of the model's spec, which keeps every weight that still fits."""
    return Step(stage, partial(reshape, spec), cost=0)


def reshape(spec: ModelSpec, rounds: Rounds) -> None:
    old, new = rounds.model, Model.initial(spec, rounds.settings.seed)
    new.adopt(old, ["scaling", "encoder"])
    for index, (head, before) in enumerate(
        zip(new.heads.values(), old.heads.values(), strict=True)
    ):
        parts = ["scores"] if isinstance(head, RegressionHead) else []
        if head.width == before.width and spec.components == old.spec.components:
            parts += (
                ["scaling", "layers"] if len(head.layers) == len(before.layers) else ["scaling"]
            )
        parts += ["components"] if head.components and before.components else []
        new.adopt(old, [f"head_list.{index}.{part}" for part in parts])
    for target in new.familiarity.keys() & old.familiarity.keys():
        new.familiarity[target].load_state_dict(old.familiarity[target].state_dict())
    rounds.model = new
