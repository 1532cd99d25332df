"""Named settings. `fast` is the defaults themselves."""

from collections.abc import Mapping

from fedwear_common.settings.schema import RecipeName, Unit
from fedwear_common.targets.presets import FATIGUE

Layer = Mapping[str, object]
"""Settings by their dotted names."""

PAPER_VIEWS: tuple[str, ...] = (
    "noise", "scaling", "rotation", "negation", "flip", "permutation", "warp", "shuffle",
)  # fmt: skip

RECIPES: dict[RecipeName, Layer] = {
    "fast": {},
    # The public encoder as it is, the bank, and heads in closed form.
    "quick": {"pretrain.rounds": 0, "linear.self_training": 0},
    # Tang et al. 2020, arXiv 2011.11542. A round is one epoch on every device.
    "paper": {
        "model.encoder": "paper",
        "model.inputs": "raw",
        "model.scaling": "channel",
        "model.features": "none",
        "model.projection": (256, 128, 50),
        "model.hidden": 1024,
        "pretrain.rounds": 200,
        "pretrain.steps": 100_000,
        "pretrain.batch_size": 512,
        "pretrain.optimiser": "sgd",
        "pretrain.learning_rate": 0.1,
        "pretrain.temperature": 0.1,
        "pretrain.neighbours": 0,
        "pretrain.server_momentum": 0,
        "pretrain.views.apply": ("rotation",),
        "linear.method": "sgd",
        "linear.steps": 100_000,
        "finetune.steps": 100_000,
        "finetune.rounds": 50,
        "finetune.batch_size": 200,
        "finetune.learning_rate": 1e-3,
        "finetune.schedule": "constant",
        "finetune.server_momentum": 0,
        "finetune.frozen_layers": 2,
        "finetune.smoothing": 0,
        "finetune.refit": False,
        "finetune.views.apply": (),
    },
    # A small model that learns from the model of `--from`.
    "student": {
        "model.encoder": "separable",
        "model.features": "rich",
        "pretrain.objective": "distil",
        "pretrain.learning_rate": 5e-3,
    },
    "multimodal": {
        "data.window": 2,
        "model.encoder": "pooled",
        "model.features": "rich",
        "model.inputs": "raw",
        "model.scaling": "channel",
        "model.projection": (32, 16),
        "pretrain.learning_rate": 1e-3,
        "pretrain.neighbours": 0,
        "pretrain.views.apply": ("noise", "scaling", "mask", "crop"),
        "pretrain.views.crop": 0.8,
        f"targets.{FATIGUE}.hidden": 32,
        "finetune.tasks": ("regression",),
        "finetune.learning_rate": 1e-3,
        "finetune.encoder_rate": 0.1,
        "finetune.refit": False,
        "finetune.views.apply": (),
    },
}

# An encoder that starts from random weights has more to learn.
RANDOM_START: Layer = {
    "model.start": "random",
    "pretrain.rounds": 30,
    "pretrain.steps": 12,
    "pretrain.batch_size": 64,
    "pretrain.learning_rate": 2e-3,
    "finetune.rounds": 20,
}

# The encoder of a study that the invariant one cannot serve.
GENERAL_ENCODER = "strided"

# What `fedwear sweep` runs when no recipe is named: the paper's network, with small batches and
# Adam so that a few rounds teach it something.
SWEEP: Layer = {
    "recipe": "paper",
    "pretrain.rounds": 5,
    "pretrain.batch_size": 32,
    "pretrain.optimiser": "adam",
    "pretrain.learning_rate": 1e-3,
    "linear.method": "closed",
    "finetune.rounds": 0,
}

# What an objective needs, whatever the recipe.
FOR_OBJECTIVE: dict[str, Layer] = {
    # Inputs that no rotation changes would hide three of the views.
    "transformations": {"pretrain.views.apply": PAPER_VIEWS, "model.inputs": "raw"},
}

# Under DP, the heads on the public encoder. The first release carries the statistics.
PRIVATE_COMPONENTS: Layer = {
    "model.features": "rich",
    "privacy.linear.method": "components",
    "privacy.linear.rounds": 8,
    "privacy.shares.statistics": 0,
}

# DP-SGD beside those heads. Large steps would undo what a trained encoder knows.
SEGMENT_TUNING: dict[str, Layer] = {
    "random": {"privacy.finetune.learning_rate": 0.35, "privacy.finetune.sample_rate": 0.1},
    "trained": {"privacy.finetune.learning_rate": 0.025},
}

# A rate applies to the mean gradient over the clip. The subject unit's small clips make every
# subject's gradient the same length, so no budget is wasted on a bound that nobody reaches.
PRIVATE: dict[Unit, Layer] = {
    "subject": {
        "model.features": "compact",
        "model.personal": False,
        "privacy.linear.rounds": 30,
        "privacy.linear.clip": 0.05,
        "privacy.linear.learning_rate": 0.18,
        "privacy.pretrain.clip": 0.05,
        "privacy.pretrain.learning_rate": 0.02,
        "privacy.pretrain.rounds": 20,
        "privacy.finetune.clip": 0.05,
        "privacy.finetune.learning_rate": 0.01,
        "privacy.finetune.rounds": 10,
    },
    "segment": {
        "model.features": "rich",
        "model.personal": False,
        "privacy.linear.rounds": 40,
        "privacy.linear.clip": 1,
        "privacy.linear.learning_rate": 0.5,
        "privacy.linear.momentum": 0.8,
        "privacy.pretrain.learning_rate": 0.2,
        "privacy.pretrain.sample_rate": 0.25,
        "privacy.finetune.learning_rate": 0.1,
        "privacy.finetune.sample_rate": 0.25,
    },
}
