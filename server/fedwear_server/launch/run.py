"""A run: one study, or one for each fold, and the folder that they fill."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedwear_common.learning.model_file import MODEL_FILE, save_model
from fedwear_common.threads import one_thread
from fedwear_server.aggregation.federation import Federation
from fedwear_server.launch.planning import keep_initial
from fedwear_server.reports.wording import deployed
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, study_folder
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress
from fedwear_server.study.study import Outcome, Study

Connect = Callable[[Design, Path], Federation]
"""Reaches the devices of one study, whose files go in that folder."""


@one_thread()
def run_studies(
    studies: Sequence[Study], config: Config, folder: Path, connect: Connect, progress: Progress
) -> Results:
    """The caller holds the folder, and has written its `config.toml`."""
    keep_initial([study.design for study in studies], folder)
    outcomes: list[Outcome] = []
    for index, study in enumerate(studies):
        design, own_config, title = study.design, config, config.origin.data
        own = study_folder(folder, index, len(studies))
        if deployed(config):
            title = f"{len(design.split.train)} of {title}"
        if len(studies) > 1:
            title = f"{title}, fold {index + 1} of {len(studies)}"
            data = design.settings.data.replace(folds=None, test_subjects=design.split.test)
            own_config = Config(
                settings=design.settings.replace(
                    data=data.replace(validation_subjects=design.split.validation)
                ),
                origin=config.origin.replace(splits=(design.split,)),
            )
            own.mkdir(exist_ok=True)
            own_config.write(own)
        progress.plan(title, study.phases, len(studies) - index - 1)
        outcome = study.run(connect(design, own), own, progress, synthetic=config.origin.synthetic)
        save_model(own / MODEL_FILE, outcome.model, outcome.provenance)
        outcomes.append(outcome)
        if len(studies) > 1:
            Results.of(own, own_config, [outcome], design.guarantee).write()
    results = Results.of(folder, config, outcomes, studies[0].design.guarantee)
    results.write()
    return results
