import html
import io
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from fedwear_common.learning.model_file import Provenance
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.events import Event, merge
from fedwear_common.settings.layers import resolve
from fedwear_server.reports.board import Outline, board_page
from fedwear_server.reports.charts import Axis
from fedwear_server.reports.summary import summary
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Origin
from fedwear_server.results.scores import Confusion, Errors, Tallies
from fedwear_server.study.history import Charge, Row
from fedwear_server.study.split import Split
from fedwear_server.study.study import Outcome

HOSTILE = (
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    r"$\frac{1}$ {{ 7*7 }} [bold]x[/]",
    "W" * 150,
)
NOBODY = Tallies({}, {})
SEGMENT = {"privacy.epsilon": 2, "privacy.unit": "segment"}
RELEASE = Event(
    stage="linear",
    unit="segment",
    trust="distributed",
    noise_multiplier=6,
    honest=4,
    segments=900,
    segment_seconds=8,
)


def outcome(test=("t1", "t2", "t3"), classes=("sit", "walk"), unknown=0, error=1, cohorts=()):
    """The fatigue baseline's error is 2."""
    counts = np.vstack([np.eye(len(classes), dtype=int) * 8 + 1, [unknown] * len(classes)])
    tallies = Tallies(
        {name: Confusion(classes, counts) for name in test},
        {name: Errors(10, 10 * error, 10 * error**2, 20, 40, 0, 0, 0, 0) for name in test},
    )
    trained = dict.fromkeys(name for cohort in cohorts for name in cohort)
    spends = {name: merge(RELEASE for cohort in cohorts if name in cohort) for name in trained}
    return Outcome(
        model=None,
        provenance=Provenance(synthetic=False, private=bool(cohorts), subjects=spends),
        history=tuple(
            Row(stage="pretrain", round=n, subjects=5, seconds=n, loss=None if cohorts else 4 / n)
            for n in (1, 2, 3)
        ),
        seconds=75,
        test=tallies,
        linear=tallies,
        validation=NOBODY,
        charges=tuple(Charge(event=RELEASE, cohort=cohort) for cohort in cohorts),
        inherited={},
    )


@pytest.fixture
def written(tmp_path):
    def write(*outcomes, settings=None, data="study", synthetic=False):
        splits = [
            Split(train=("a",), test=(*o.test.activity,), validation=(*o.validation.activity,))
            for o in outcomes
        ]
        origin = Origin(data=data, synthetic=synthetic, fingerprint="f", versions={}, splits=splits)
        config = Config(
            settings=resolve({"data.source": "/data", **(settings or {})}), origin=origin
        )
        results = Results.of(
            tmp_path, config, outcomes, Guarantee("segment", "distributed", 1e-5, 8)
        )
        results.write()
        return results

    return write


def text(results):
    page = (results.folder / "report.html").read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def printed(results):
    console = Console(file=io.StringIO(), width=400)
    console.print(summary(results), crop=False)
    return console.file.getvalue()


def test_a_plain_run_shows_its_scores_and_promises_nothing(written):
    page = text(written(outcome(), settings={"data.source": "/home/someone/study"}))
    assert "t2 0.900 0.333 0.900 20" in page
    assert "sit 27 3 walk 3 27" in page
    assert "frozen encoder plus fixed features" in page
    assert "Pretraining: loss" in page
    assert "There is no formal privacy guarantee" in page
    for absent in ("Unknown to the model", "synthetic", "Malekzadeh", "/home/someone"):
        assert absent not in page


def test_what_applies_to_some_runs_alone_is_said_for_them(written):
    plain = outcome(unknown=2)
    lost = Row(stage="linear", round=1, subjects=0, seconds=4)
    own = replace(plain, history=(*plain.history, lost), validation=outcome(["v"]).test)
    results = written(own, settings={"model.features": "none"}, data="MotionSense", synthetic=True)
    page = text(results)
    assert "Unknown to the model 6 6" in page
    assert "1 of 4 rounds gave no sum" in page
    assert "v 0.900" in page.partition("Validation subjects")[2]
    assert "Malekzadeh" in page
    assert "plus fixed features" not in page
    assert "synthetic data" in page
    assert "synthetic data" in printed(results)


@pytest.mark.parametrize(
    ("own", "verdict"),
    [
        (outcome(error=1), "The model beats predicting the mean"),
        (outcome(error=3), "no better than predicting the mean"),
        (outcome(["t1"], error=1), "Too few subjects were tested"),
    ],
)
def test_fatigue_gets_a_plain_verdict(written, own, verdict):
    results = written(own)
    assert verdict in text(results)
    assert verdict in printed(results)


@pytest.mark.parametrize(
    ("settings", "cause"), [({}, "no subject was held out"), ({"data.tasks": ()}, "encoder alone")]
)
def test_a_run_without_scores_says_why(written, settings, cause):
    results = written(outcome(()), settings=settings)
    assert cause in text(results)
    assert cause in printed(results)


def test_a_study_with_too_few_tested_is_told_how_to_test_more(written):
    for own in (outcome(()), outcome(["t1"])):
        assert "Use --folds" in printed(written(own))
        assert "--folds" not in printed(written(own, settings={"data.source": None}))
    assert "--folds" not in printed(written(outcome()))


def test_scores_that_flatter_the_model_say_so(written):
    alone, noisy = "has the same activity", "baseline's mean has noise"
    flattered = written(outcome(classes=("sit",), cohorts=[("a", "b")]), settings=SEGMENT)
    for shown in (text(flattered), printed(flattered)):
        assert alone in shown
        assert noisy in shown
    plain = text(written(outcome()))
    assert alone not in plain
    assert noisy not in plain


@pytest.mark.parametrize("settings", [{}, SEGMENT])
def test_the_boards_page_names_nobody_and_keeps_its_title_as_text(written, settings):
    own = outcome(["ana", "ben", "cleo"], cohorts=[("dora", "eli")] if settings else ())
    results = written(own, settings=settings, data=HOSTILE[0])
    page = board_page(results.privacy, Outline.of(results.config))
    assert not re.search(r"\b(ana|ben|cleo|dora|eli)\b|0\.900|<script", page)
    assert "In a simulation" in page
    assert ("epsilon 0.60" if settings else "no formal privacy guarantee") in page


def test_only_a_simulation_is_said_to_run_on_one_machine(written):
    assert "plays every device" in text(written(outcome()))
    assert "plays every device" not in text(written(outcome(), settings={"data.source": None}))


def test_folds_are_pooled_in_the_subjects_order_and_priced_together(written):
    folds = [outcome(test, cohorts=[("a", "b")] * 4) for test in (["1", "3"], ["2", "10"])]
    results = written(*folds, settings=SEGMENT)
    assert re.findall(r"^(\d+) +0\.900", printed(results), re.M) == ["1", "2", "3", "10"]
    for shown in (text(results), printed(results)):
        assert "4 unseen subjects, pooled over 2 folds" in shown
        assert "costs epsilon 1.87" in shown


def test_the_privacy_section_gives_stages_views_and_limits(written):
    page = text(written(outcome(cohorts=[("a", "b"), ("a",)] * 2), settings=SEGMENT))
    assert "Pretraining nothing 0" in page
    assert "Linear head 1.28 4 6.000 1" in page
    assert "if the server cheats 2.76 Moderate" in page
    assert re.search(r"A whole person [\d,]+ No meaningful protection", page)
    for said in ("replaced by zero", "outside any guarantee", "no outside review", "Poisoning"):
        assert said in page


def test_each_persons_epsilon_grows_only_in_their_rounds_to_the_stated_figure(written):
    results = written(outcome(cohorts=[("a", "b", "c"), ("a",)] * 2), settings=SEGMENT)
    assert [line.subjects for line in results.timelines] == [("a",), ("b", "c")]
    for line in results.timelines:
        assert line.points[0] == (0, 0)
        assert line.points[-1] == (4, results.privacy.subjects[line.subjects[0]].epsilon)
    rises = np.diff([epsilon for _, epsilon in results.timelines[1].points]) > 0
    assert rises.tolist() == [True, False, True, False]


def test_a_timeline_starts_at_what_an_earlier_run_cost(written):
    own = replace(outcome(cohorts=[("a", "b")]), inherited={"a": (RELEASE,)})
    a, b = (dict(line.points) for line in written(own, settings=SEGMENT).timelines)
    assert a[1] > a[0] == b[1] > b[0] == 0


def test_two_thousand_subjects_fit_a_small_page_and_a_short_summary(written):
    results = written(outcome([f"s{n}" for n in range(2000)]))
    assert "s1999 0.900" in text(results)
    assert (results.folder / "report.html").stat().st_size < 1.5e6
    assert "1,960 more are in metrics.json" in printed(results)
    assert len(printed(results).splitlines()) < 110


def test_names_are_neither_markup_nor_codes_in_the_terminal(written):
    shown = printed(written(outcome([*HOSTILE, "\x1b[2Jgone"])))
    assert all(name in shown for name in HOSTILE)
    assert "\x1b" not in shown


@pytest.mark.parametrize("values", [[0], [3.5, 3.5], [-2, 0.3], [1e-9, 2e-9], [0.1, 0.3], [5, 9e5]])
def test_an_axis_holds_its_values_between_a_few_ticks(values):
    axis = Axis.over(values)
    assert all(0 <= axis.place(value) <= 100 for value in values)
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 8


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_phones_browser_it_fits_asks_for_nothing_and_keeps_names_as_text(written):
    from playwright.sync_api import sync_playwright

    own = outcome(HOSTILE, HOSTILE, unknown=1, cohorts=[HOSTILE, HOSTILE[:2]])
    results = written(own, settings=SEGMENT | {"data.classes": HOSTILE}, data="".join(HOSTILE))
    address, requests = (results.folder / "report.html").as_uri(), []
    quiet = "gpu quic background-networking component-update sync".split()  # noqa: SIM905
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--no-first-run", *(f"--disable-{name}" for name in quiet)],
        )
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.click("summary")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("script, img").count() == 0
        assert page.locator(".matrix thead span").all_text_contents() == list(HOSTILE)
        assert page.locator("#fatigue tbody th").all_text_contents() == list(HOSTILE)
        assert page.locator("#privacy polyline").first.bounding_box()["width"] > 200
    assert requests == [address]
