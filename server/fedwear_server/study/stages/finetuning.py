"""Training the encoder together with its heads."""

from itertools import zip_longest

from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model, assign, flatten
from fedwear_common.learning.trial import check_loss
from fedwear_common.protocol.tasks import LossSpec, Train
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.dp_sgd import dp_sgd_step
from fedwear_server.study.stages.evaluation import validation_score
from fedwear_server.study.stages.fedavg import fedavg_step
from fedwear_server.study.stages.heads import head_steps
from fedwear_server.study.stages.reshaping import reshape_step
from fedwear_server.study.stages.statistics import input_steps
from fedwear_server.study.stages.step import Step


def finetuning_steps(design: Design) -> list[Step]:
    settings, tuning, spec = design.settings, design.settings.finetune, design.spec
    privacy, every = settings.privacy, spec.contract.tasks
    # Under DP no head is fitted twice, so all of them move with the encoder.
    named = tuple(t.name for t in spec.contract.targets if {t.name, t.kind} & set(tuning.tasks))
    tasks = every if design.private else named
    wanted = (
        privacy.shares.finetune and privacy.finetune.rounds if design.private else tuning.rounds
    )
    layers = len(design.first_model().encoder.layers())
    if not (wanted and tasks and layers):
        return []
    if tuning.frozen_layers >= layers:
        raise InputError(
            f"finetune.frozen_layers: the encoder has {layers} layers, so at most {layers - 1} can "
            "be frozen. To freeze them all, set finetune.rounds=0."
        )
    loss = LossSpec(
        targets=tasks,
        encoder=True,
        frozen_layers=tuning.frozen_layers,
        views=tuning.views,
        smoothing=tuning.smoothing,
    )
    train = Train(
        loss=loss,
        training=tuning.shared(),
        encoder_rate=tuning.encoder_rate,
        precision=tuning.precision,
    )
    deep = design.with_hidden(tasks)
    check_loss(deep, loss, by_segment=design.by_segment)
    if design.tunes_first:
        return [
            reshape_step("finetune", deep.replace(components=False)),
            *(step for target in every for step in input_steps(design, target)),
            dp_sgd_step(design, "finetune", loss, privacy.finetune),
            reshape_step("finetune", spec),
        ]
    steps = [Step("finetune", _keep_linear)]
    if design.private:
        steps += [
            reshape_step("finetune", deep),
            dp_sgd_step(design, "finetune", loss, privacy.finetune),
        ]
    elif tuning.refit:
        # With the fixed features at hand, the encoder would have little left to learn.
        steps.append(
            reshape_step(
                "finetune",
                deep.replace(
                    architecture=deep.architecture.replace(features="none", personal=False)
                ),
            )
        )
        for target, hidden in zip_longest(spec.contract.targets, deep.hidden):
            if target.name in tasks and target.kind == "classification" and not hidden:
                steps += head_steps(design, target.name, "finetune")
        steps += [fedavg_step(design, "finetune", train), reshape_step("finetune", spec)]
        if (
            settings.pretrain.rounds
            or design.public_start
            or (design.initial and not design.teacher)
        ):
            steps.append(Step("finetune", _blend, cost=0))
        steps += [step for task in every for step in head_steps(design, task, "refit")]
    else:
        steps += [
            reshape_step("finetune", deep),
            fedavg_step(design, "finetune", train, select=True),
        ]
        steps += [s for t in every if t not in tasks for s in head_steps(design, t, "refit")]
    if design.split.validation and not design.private:
        steps.append(Step("finetune", _choose, validations=2))
    return steps


def _keep_linear(rounds: Rounds) -> None:
    rounds.state = rounds.state.replace(linear=rounds.model.snapshot())


def _blend(rounds: Rounds) -> None:
    """Moves the encoder back towards its pretrained weights (Wortsman et al. 2022).

    Fine-tuning fits the labelled people's ways of moving, and a blend holds up better for others.
    """
    assert rounds.state.linear is not None
    tuned = list(rounds.model.encoder.parameters())
    pretrained = list(Model.restore(rounds.state.linear).encoder.parameters())
    assign(tuned, flatten(tuned).lerp(flatten(pretrained), rounds.settings.finetune.blend))


def _choose(rounds: Rounds) -> None:
    assert rounds.state.linear is not None
    linear = Model.restore(rounds.state.linear)
    if validation_score(rounds, linear) > validation_score(rounds, rounds.model):
        rounds.progress.note("The validation subjects prefer the linear head, so it is kept.")
        rounds.model = linear
