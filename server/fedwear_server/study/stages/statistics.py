"""Centres and scales: of the channels, of a regression's scores, and of each head's inputs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fedwear_common.learning.heads import Scaling
from fedwear_common.protocol.tasks import Moments
from fedwear_common.settings.schema import INVARIANT_ENCODER
from fedwear_common.signals.sensors import SENSORS, columns
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.step import Step


def channel_steps(design: Design) -> list[Step]:
    """Plans the scaling of the channels, unless their public scales or an earlier run's stay."""
    fixed = design.settings.model.encoder in ("none", INVARIANT_ENCODER)
    wanted = not (design.private or design.initial or fixed)
    return [Step("statistics", _scale_channels)] if wanted else []


def input_steps(design: Design, target: str) -> list[Step]:
    """Plans the scaling of a head's inputs, when it is new or its encoder has changed."""
    if not design.private:
        return [Step("statistics", partial(_standardise, target), cost=1)]
    privacy = design.settings.privacy
    steps = [Step("statistics", partial(_assume_sizes, target))]
    if privacy.shares.statistics:
        releases: list[Callable[[Rounds], None]] = [partial(_centre_privately, target)]
        if privacy.unit == "segment":  # A few dozen subjects are too few to learn a scale from.
            releases.append(partial(_scale_privately, target))
        if design.spec.contract.target(target).kind == "regression":
            releases.append(partial(_centre_scores_privately, target))
        steps += [Step("statistics", release, turns=1) for release in releases]
    return steps


def _mean(rounds: Rounds, task: Moments) -> Tensor:
    """Returns the mean of a moment over the subjects who have each value."""
    total = rounds.census("statistics", task.replace(counted=True))
    assert total is not None
    rounds.record("statistics", 0, total)
    *sums, present = total.vector.chunk(3 if task.moment == "both" else 2)
    return torch.cat([each / present.clamp(min=1e-3) for each in sums]).float()


def _noisy_mean(rounds: Rounds, task: Moments, sizes: Tensor, guess: Tensor) -> Tensor:
    """A release, drawn towards a public guess as far as its noise outweighs the values' `sizes`."""
    total = rounds.census("statistics", task, float(sizes.norm()))
    if total is None:
        return guess
    rounds.record("statistics", 0, total)
    units = rounds.units(total)
    trust = sizes**2 / (sizes**2 + total.variance / units**2)
    return guess.lerp((total.vector / units).float(), trust)


def _fit(rounds: Rounds, task: Moments, scaling: Scaling) -> Tensor:
    """Moves the centre to the cohort's mean, and returns the mean square about it."""
    scaling.centre += _mean(rounds, task) / scaling.scale
    return _mean(rounds, task.replace(moment="square"))


def _scale_channels(rounds: Rounds) -> None:
    scaling = rounds.model.scaling
    square = _fit(rounds, Moments(of="channels", moment="mean"), scaling)
    for name, place in columns(rounds.model.spec.encoder_sensors).items():
        if SENSORS[name].is_vector and rounds.settings.model.scaling == "sensor":
            # One scale and no offset for the three axes, so that a vector stays a vector.
            square[place] = (square + (scaling.centre * scaling.scale) ** 2)[place].sum()
            scaling.centre[place] = 0
    scaling.scale /= square.sqrt().where(square > 1e-8, 1)


def _scale_scores(target: str, rounds: Rounds) -> None:
    """Scores are on any scale, and their squares fit the sum's grid only once that is known."""
    scores, task = (
        rounds.model.score_scaling(target),
        Moments(of="scores", target=target, moment="mean"),
    )
    scores.centre.zero_()
    scores.scale.fill_(1)
    scores.centre += _mean(rounds, task)
    size = _mean(rounds, task.replace(moment="absolute"))
    scores.scale /= size.where(size > 0, 1)
    square = _fit(rounds, task, scores)
    scores.scale /= square.sqrt().where(square > 0, 1)


def _standardise(target: str, rounds: Rounds) -> None:
    model, scaling = rounds.model, rounds.model.heads[target].scaling
    if model.spec.contract.target(target).kind == "regression":
        _scale_scores(target, rounds)
    if rounds.settings.linear.method == "sgd" and model.heads[target].width == model.width:
        return  # The published linear evaluation takes the embedding as it is.
    scaling.centre.zero_()
    scaling.scale.fill_(1)
    mean, square = _mean(rounds, Moments(of="inputs", target=target, moment="both")).chunk(2)
    scaling.centre += mean
    scaling.scale /= (square - mean**2).clamp(min=0).sqrt() + 0.01


def _sizes(rounds: Rounds, target: str) -> Tensor:
    """Returns the public size that each of a head's inputs is brought to. The clips follow
    from it."""
    sizes, embedding = torch.full([rounds.model.heads[target].width], 0.75), rounds.model.width
    if rounds.settings.privacy.unit == "subject" and embedding < len(sizes):
        # Each input brings its own noise, so the many learned ones must not drown the few fixed.
        sizes[:embedding] = 0.15
    return sizes


def _assume_sizes(target: str, rounds: Rounds) -> None:
    compact = rounds.model.feature_set(target) in ("compact", "motion")
    usual = torch.full_like(sizes := _sizes(rounds, target), 0.15 if compact else 0.4)
    usual[: rounds.model.width] = 0.5 if rounds.settings.model.starts_public else 2
    rounds.model.heads[target].scaling.scale.copy_(sizes / usual)


def _centre_privately(target: str, rounds: Rounds) -> None:
    scaling, sizes = rounds.model.heads[target].scaling, _sizes(rounds, target)
    mean = _noisy_mean(
        rounds, Moments(of="inputs", target=target, moment="mean"), sizes, torch.zeros_like(sizes)
    )
    scaling.centre += mean / scaling.scale


def _scale_privately(target: str, rounds: Rounds) -> None:
    sizes = 0.7 * _sizes(rounds, target)
    deviation = _noisy_mean(
        rounds, Moments(of="inputs", target=target, moment="absolute"), sizes, sizes
    )
    rounds.model.heads[target].scaling.scale *= 0.5 / (deviation.clamp(min=0) + 0.1)


def _centre_scores_privately(target: str, rounds: Rounds) -> None:
    """Scaled scores lie between -2 and 2."""
    task, scores = (
        Moments(of="scores", target=target, moment="mean", counted=True),
        rounds.model.score_scaling(target),
    )
    mean, labelled = _noisy_mean(rounds, task, torch.tensor([2.0, 1.0]), torch.tensor([0.0, 1.0]))
    scores.centre += (mean / labelled.clamp(min=0.1)).clamp(-2, 2) / scores.scale
