"""The scores in `metrics.json`, for each of a study's targets."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from fedwear_common.targets.kinds import Target
from fedwear_common.targets.presets import PRESETS
from fedwear_common.targets.tallies import Confusion, Errors, Tallies, Tally
from fedwear_server.results.classification import (
    ClassificationScores,
    SubjectClassification,
    score_classification,
)
from fedwear_server.results.regression import RegressionScores, SubjectRegression, score_regression

TargetScores = ClassificationScores | RegressionScores
_Kind = TypeVar("_Kind", Confusion, Errors)


class Scores(dict[str, TargetScores]):
    """Scores by target. `scores.mood` is `scores["mood"]`, and an unscored preset gives None."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in PRESETS:
            raise AttributeError(f"There are no scores for {name!r}, only for {list(self)}.")
        return self.get(name)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        plain = handler.generate_schema(dict[str, TargetScores])
        return core_schema.no_info_after_validator_function(cls, plain)


def headline(own: SubjectClassification | SubjectRegression) -> tuple[float, float]:
    """Returns the weighted F1 or the MAE, and the baseline's."""
    if isinstance(own, SubjectRegression):
        return own.mae, own.baseline_mae
    return own.f1_weighted, own.baseline_f1_weighted


def join(folds: Iterable[Tallies]) -> Tallies:
    """Returns the tallies of several folds as one. No subject is tested in two."""
    joined: Tallies = {}
    for fold in folds:
        for name, subjects in fold.items():
            joined.setdefault(name, {}).update(subjects)
    return joined


def _only(kind: type[_Kind], tallies: Mapping[str, Tally]) -> dict[str, _Kind]:
    return {subject: tally for subject, tally in tallies.items() if isinstance(tally, kind)}


def score(targets: Iterable[Target], final: Tallies, linear: Tallies, *, private: bool) -> Scores:
    """Scores each target for which some subject has a tally.

    Args:
        final: The tallies of the finished model.
        linear: Those of the linear heads on the frozen encoder.
        private: Whether the model was trained under differential privacy.
    """
    scores = Scores()
    for target in targets:
        if not (own := final.get(target.name)):
            continue
        if target.kind == "regression":
            errors = _only(Errors, own)
            scores[target.name] = score_regression(errors, target.cutoff, private=private)
        else:
            frozen = _only(Confusion, linear.get(target.name) or own)
            scores[target.name] = score_classification(
                _only(Confusion, own), frozen, target.display_names
            )
    return scores
