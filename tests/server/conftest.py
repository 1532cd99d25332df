"""Made-up outcomes, so that reports can be tested without training."""

import html
import io
import re
import shutil
from functools import cache

import numpy as np
import pytest
from rich.console import Console

from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.events import Event, merge
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.schema import Architecture
from fedwear_common.targets.kinds import Classification, Regression
from fedwear_common.targets.tallies import Confusion, Errors
from fedwear_server.reports.report import publish
from fedwear_server.reports.summary import summary
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Origin
from fedwear_server.study.history import Charge, Row
from fedwear_server.study.split import Split
from fedwear_server.study.study import Outcome

_BY_SEGMENT = Event(
    stage="linear",
    unit="segment",
    trust="distributed",
    noise_multiplier=6,
    honest=4,
    segments=900,
    segment_seconds=8,
)


@cache
def _model(classes, display, features):
    frame = {"window": 400, "hop": 200}
    targets = (
        Classification(name="posture", classes=classes, display=display, **frame),
        Regression(name="mood", window=1500, hop=1500, range=(0, 10)),
    )
    contract = Contract(sensors=("acc",), rate=50, targets=targets, **frame)
    return Model(ModelSpec(contract=contract, architecture=Architecture(features=features)))


@pytest.fixture
def outcome():
    def make(
        test=("t1", "t2", "t3"),
        classes=("sit", "walk"),
        *,
        counts=None,
        unknown=0,
        error=1,
        cohorts=(),
        release=_BY_SEGMENT,
        display=(),
        features="rich",
        **provenance,
    ):
        """`counts` has a matrix for each tested subject. The baseline's error on mood is 2."""
        usual = np.eye(len(classes), dtype=int) * 8 + 1
        matrices = dict(zip(test, counts or [usual] * len(test), strict=True))
        tallies = {
            "posture": {
                name: Confusion(classes, np.vstack([own, [unknown] * len(classes)]))
                for name, own in matrices.items()
            },
            "mood": {name: Errors(10, 10 * error, 10 * error**2, 20, 40) for name in test},
        }
        trained = dict.fromkeys(name for cohort in cohorts for name in cohort)
        spends = {name: merge(release for cohort in cohorts if name in cohort) for name in trained}
        losses = {n: None if cohorts else 4 / n for n in (1, 2, 3)}
        return Outcome(
            model=_model(classes, display, features),
            provenance=Provenance(
                synthetic=False, private=bool(cohorts), subjects=spends, **provenance
            ),
            history=tuple(
                Row(stage="pretrain", round=n, subjects=5, seconds=n, loss=loss)
                for n, loss in losses.items()
            ),
            seconds=75,
            test=tallies,
            linear=tallies,
            validation={},
            charges=tuple(Charge(event=release, cohort=cohort) for cohort in cohorts),
            inherited={},
        )

    return make


@pytest.fixture
def written(tmp_path):
    def write(*outcomes, settings=None, train=("a",), name="run", **origin):
        splits = [
            Split(
                train=train,
                test=(*own.test["posture"],),
                validation=(*own.validation.get("posture", ()),),
            )
            for own in outcomes
        ]
        usual = {"data": "study", "synthetic": False, "fingerprint": "f", "versions": {}}
        known = {"data.source": "/data", "data.sensors": "acc", "data.tasks": "posture,mood"}
        config = Config(
            settings=resolve(known | (settings or {})),
            origin=Origin(splits=splits, **usual | origin),
        )
        privacy, folder = config.settings.privacy, tmp_path / name
        folder.mkdir(parents=True, exist_ok=True)
        config.write(folder)
        guarantee = Guarantee(privacy.unit, privacy.trust, 1e-5, 8)
        publish(results := Results.of(folder, config, outcomes, guarantee))
        return results

    return write


@pytest.fixture
def text():
    def read(page):
        """The words of a page, or of a run's report."""
        if isinstance(page, Results):
            page = (page.folder / "report.html").read_text("utf-8")
        body = re.sub("</?[bi]>", "", page.partition("<body>")[2])
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    return read


@pytest.fixture
def printed():
    def read(shown):
        console = Console(file=io.StringIO(), width=400)
        console.print(summary(shown) if isinstance(shown, Results) else shown, crop=False)
        return console.file.getvalue()

    return read


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = "gpu quic background-networking component-update sync".split()  # noqa: SIM905
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--no-first-run", *(f"--disable-{name}" for name in quiet)],
        )
