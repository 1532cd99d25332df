"""Which settings a study would not read. Accepting one would mislead whoever gave it."""

from collections.abc import Iterator

from fedwear_common.errors import InputError
from fedwear_common.settings.names import OF_TARGET, full_name
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import INVARIANT_ENCODER, PrivateTraining, Settings, Training

_LOCAL_TRAINING = tuple(Training.model_fields)
DP_SGD_KEYS = tuple(key for key in PrivateTraining.model_fields if key != "rounds")
_VIEW_STRENGTHS = {
    "noise": ("noise",),
    "scaling": ("scaling",),
    "rotation": ("rotation",),
    "cuts": ("permutation",),
    "knots": ("warp",),
    "warp": ("warp",),
    "mask": ("mask",),
    "crop": ("crop", "speed"),
    "speed": ("speed",),
    "amplitude": ("amplitude",),
}
_OF_KIND = {"classification": ("classes", "display"), "regression": ("range", "cutoff")}

Unread = Iterator[tuple[tuple[str, ...], str]]
"""Names of settings, or prefixes that end in a dot, each group with its cause and remedy."""


def check_applies(chosen: Layer, settings: Settings) -> None:
    """Raises InputError on the first of the `chosen` settings that the study would not read."""
    for name, value in chosen.items():
        # To switch off what is off anyway misleads nobody.
        off = value == 0 and name.endswith(".rounds")
        if not off and value is not None and (cause := why_unread(full_name(name), settings)):
            raise InputError(f"{name} does nothing in this study: {cause}")


def why_unread(name: str, settings: Settings) -> str | None:
    """Returns the cause and the remedy, or None if the study reads this setting."""
    if match := OF_TARGET.fullmatch(name):
        return _of_target(match[1], match[2], settings)
    for names, cause in _unread(settings):
        if any(name.startswith(each) if each.endswith(".") else name == each for each in names):
            return cause
    return None


def _of_target(target: str, key: str, settings: Settings) -> str | None:
    tasks, kind = settings.data.tasks, settings.target(target).kind
    if tasks is not None and target not in tasks:
        have = f"its targets are {', '.join(tasks)}" if tasks else "it has no target"
        return f"{have}. Add {target} to data.tasks, or leave this setting out."
    if kind and any(key in keys for other, keys in _OF_KIND.items() if other != kind):
        return f"{target} is a {kind}. Set targets.{target}.kind, or leave this setting out."
    return None


def _unread(settings: Settings) -> Unread:
    names: tuple[str, ...]
    yield from _under_privacy(settings) if settings.privacy.epsilon else _without_privacy(settings)
    if settings.model.encoder == "none":
        names = ("pretrain.", "finetune.", "model.inputs", "model.projection", "model.sensors")
        yield names, "it has no encoder. Name one in model.encoder, or leave this setting out."
    if (objective := settings.pretrain.objective) in ("transformations", "masked", "distil"):
        names = ("pretrain.temperature", "pretrain.neighbours")
        yield names, f"the objective {objective} contrasts nothing. Leave this setting out."
    for stage, views in (
        ("pretrain", settings.pretrain.views),
        ("finetune", settings.finetune.views),
    ):
        for key, users in _VIEW_STRENGTHS.items():
            masks = (stage, key, objective) == ("pretrain", "mask", "masked")
            if not (masks or set(users) & set(views.apply)):
                cause = f"{stage}.views.apply lacks {users[0]}. Add it, or leave this setting out."
                yield (f"{stage}.views.{key}",), cause
    if settings.initial.run:
        names = ("model.start", "model.public_file")
        yield names, "its encoder starts from the run of --from. Leave this setting out."
    if not settings.model.starts_public:
        cause = (
            f"only model.encoder={INVARIANT_ENCODER} with model.start=public has public weights."
        )
        yield ("model.public_file", *["model.start"] * (settings.model.start == "public")), cause
    if settings.initial.run is None:
        yield ("initial.public",), "it starts from no earlier run. Add --from RUN."


def _without_privacy(settings: Settings) -> Unread:
    if settings.linear.method == "closed":
        cause = "its heads are solved in closed form. Set linear.method=sgd, or leave it out."
        yield tuple(f"linear.{key}" for key in _LOCAL_TRAINING), cause
    else:
        cause = "its heads are trained by SGD. Set linear.method=closed, or leave it out."
        yield ("linear.discriminant", "linear.ridge", "linear.self_training"), cause
    if not settings.finetune.refit:
        yield ("finetune.blend",), "its heads are not fitted again. Set finetune.refit=true."


def _under_privacy(settings: Settings) -> Unread:
    privacy = settings.privacy
    for stage in "pretrain", "finetune", "linear":
        if not getattr(privacy.shares, stage):
            cause = (
                f"under DP, {stage} runs only with a share of the budget. Set "
                f"privacy.shares.{stage} and the privacy.{stage} settings, or leave it out."
            )
            yield (f"{stage}.", f"privacy.{stage}."), cause
        cause = f"under DP a round is one noisy step. Use the privacy.{stage} settings."
        yield tuple(f"{stage}.{key}" for key in (*_LOCAL_TRAINING, "precision")), cause
        if privacy.unit == "subject":
            names = (f"privacy.{stage}.sample_rate", f"privacy.{stage}.group")
            yield names, "only segments are sampled and grouped. Add --unit segment."
    if privacy.linear.method == "components":
        cause = "its heads choose their own steps. Set privacy.linear.method=sgd, or leave it out."
        yield tuple(f"privacy.linear.{key}" for key in DP_SGD_KEYS), cause
    cause = "under DP no head is fitted twice. Use the privacy settings, or leave it out."
    yield ("linear.", "finetune.refit", "finetune.blend", "finetune.tasks"), cause
    if privacy.unit == "segment":
        yield ("pretrain.neighbours",), "a segment's views stay inside it. Leave this setting out."
