import re
from dataclasses import replace

import numpy as np
import pytest

from fedwear_common.privacy.declarations import Declaration
from fedwear_common.privacy.events import Event
from fedwear_server.reports.board import Outline, board_page
from fedwear_server.reports.charts import Axis
from fedwear_server.reports.methods import methods
from fedwear_server.reports.report import report
from fedwear_server.study.history import Row

HOSTILE = (
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    r"$\frac{1}$ {{ 7*7 }} [bold]x[/]",
    "W" * 150,
)
SEGMENT = {"privacy.epsilon": 2, "privacy.unit": "segment"}
SUBJECT = {"privacy.epsilon": 8}
WHOLE = Event(
    stage="linear", unit="subject", trust="distributed", noise_multiplier=0.601, honest=12
)
NINETEEN, FIVE = (tuple(f"{role}{n}" for n in range(n)) for role, n in (("p", 19), ("t", 5)))


@pytest.fixture
def board(text):
    return lambda results: text(board_page(results.privacy, Outline.of(results.config)))


def test_a_plain_run_shows_each_target_by_name_and_promises_nothing(written, outcome, text):
    page = text(written(outcome(), settings={"data.source": "/home/someone/study"}))
    assert "Posture, weighted F1 0.900 95% interval" in page
    assert "Mood, mean absolute error 1.00" in page
    assert "Acceleration, in windows of 8 s and 30 s. Trained on 1 subject" in page
    assert "t2 0.900 0.333 0.900 20" in page
    assert "sit 27 3 walk 3 27" in page
    assert "Pretraining: loss" in page
    assert "There is no formal privacy guarantee" in page
    for absent in (
        "Unknown to the model",
        "synthetic",
        "/home/someone",
        "ctivity,",
        "atigue",
        "head on",
    ):
        assert absent not in page


def test_what_applies_to_some_runs_alone_is_said_for_them(written, outcome, text, printed):
    plain = outcome(unknown=2, features="none")
    lost = Row(stage="finetune", round=1, subjects=0, seconds=4)
    own = replace(plain, history=(*plain.history, lost), validation=outcome(["v"]).test)
    results = written(own, citation="Someone et al. A data set.", synthetic=True)
    page = text(results)
    assert "Unknown to the model 6 6" in page
    assert "1 of 4 rounds gave no sum" in page
    assert "v 0.900" in page.partition("Validation subjects")[2]
    assert "Someone et al. A data set." in page
    assert "A linear head on the frozen encoder scores" in page
    assert "synthetic data" in page
    assert "synthetic data" in printed(results)


@pytest.mark.parametrize(
    ("made", "verdict"),
    [
        ({"error": 1}, "The model beats predicting the mean"),
        ({"error": 3}, "no better than predicting the mean"),
        ({"test": ["t1"]}, "Too few subjects were tested"),
    ],
)
def test_a_regression_gets_a_plain_verdict(written, outcome, text, printed, made, verdict):
    results = written(outcome(**made))
    assert verdict in text(results)
    assert verdict in printed(results)


@pytest.mark.parametrize(
    ("counts", "brief", "verdict"),
    [
        ([[[400, 0], [192, 0]]] * 3, "Never finds walk", "never finds walk (0 of 576 windows)"),
        (
            [[[60, 30], [4, 6]]] * 3,
            "No better than the baseline",
            "no better than always answering",
        ),
        (
            [[[50, 0], [0, 40]], [[25, 25], [20, 20]], [[25, 25], [20, 20]]],
            "Not shown to beat the baseline",
            "may be chance",
        ),
    ],
)
def test_a_useless_classifier_is_called_so_at_the_top(
    written, outcome, text, printed, counts, brief, verdict
):
    results = written(outcome(counts=counts))
    assert brief in text(results).partition("Mood")[0]
    assert verdict in text(results)
    assert verdict in printed(results).splitlines()[1]


def test_the_weakest_subjects_and_classes_are_marked_by_their_display_names(
    written, outcome, text, printed
):
    good, poor = np.eye(3, dtype=int) * 10, [[10, 0, 0], [0, 10, 0], [5, 3, 2]]
    names = {"classes": ("sit", "wlk", "dws"), "display": ("Sitting", "Walking", "Downstairs")}
    results = written(outcome(counts=[good, poor, good], **names))
    for shown in (text(results), printed(results)):
        assert "Weakest subject: t2 (0.668)" in shown
        assert "Weakest class: Downstairs (0.846)" in shown
    page = (results.folder / "report.html").read_text("utf-8")
    assert re.findall(r'class="weak"><th scope="row">(\w+)', page) == ["Downstairs", "t2"]
    assert "Downstairs 5 3 22" in text(results)
    assert "dws" not in text(results)


@pytest.mark.parametrize(
    ("settings", "cause"), [({}, "no subject was held out"), ({"data.tasks": ()}, "encoder alone")]
)
def test_a_run_without_scores_says_why(written, outcome, text, printed, settings, cause):
    results = written(outcome(()), settings=settings)
    assert cause in text(results)
    assert cause in printed(results)


def test_a_study_with_too_few_tested_is_told_how_to_test_more(written, outcome, printed):
    for own in (outcome(()), outcome(["t1"])):
        assert "Use --folds" in printed(written(own))
        assert "--folds" not in printed(written(own, settings={"data.source": None}))
    assert "--folds" not in printed(written(outcome()))


def test_scores_on_one_class_say_that_they_flatter(written, outcome, text, printed):
    flattered = written(outcome(counts=[[[9, 0], [0, 0]]] * 3))
    for shown in (text(flattered), printed(flattered)):
        assert "has the same class" in shown
    assert "has the same class" not in text(written(outcome()))


@pytest.mark.parametrize("settings", [{}, SEGMENT])
def test_the_boards_page_names_nobody_and_keeps_its_title_as_text(written, outcome, settings):
    own = outcome(["ana", "ben", "cleo"], cohorts=[("dora", "eli")] if settings else ())
    results = written(own, settings=settings, data=HOSTILE[0], train=("dora", "eli"))
    page = board_page(results.privacy, Outline.of(results.config))
    assert not re.search(r"\b(ana|ben|cleo|dora|eli)\b|0\.900|<script", page)
    assert "It was a simulation" in page
    assert ("epsilon 0.60" if settings else "no formal privacy guarantee") in page


def test_the_boards_page_opens_in_plain_words_and_ends_with_the_mathematics(
    written, outcome, board, printed
):
    own = outcome(FIVE, cohorts=[NINETEEN], release=WHOLE, asked=19)
    run = {"id": "0a1b2c3d", "started": "2031-05-06T07:08:09Z"}
    results = written(own, settings=SUBJECT, train=NINETEEN, **run)
    opening, _, mathematics = board(results).partition("The mathematics")
    for said in (
        "Run 0a1b2c3d, started on 2031-05-06",
        "The 19 of the 24 people",
        "How strongly Weak.",
        "at most 80 times in 100",
        "96 in 100: no meaningful protection",
        "The other 5 of the 24",
    ):
        assert said in opening
    assert not re.search("psilon|delta|differential", opening)
    assert "has epsilon 7.99" in mathematics
    assert "Replaced by any other data, it has epsilon 19.09" in mathematics
    assert "swapped for any other, and not just left out, it is 19.09" in printed(results)


@pytest.mark.parametrize(
    ("sums", "claim"),
    [
        (["peers"], "the server, even if it cheats"),
        (["helper"], "separate parties who do not work together"),
        (["peers", None], "does not hold against a server that cheats"),
    ],
)
def test_the_claim_of_trust_follows_the_weakest_sum_that_ran(written, outcome, board, sums, claim):
    own = outcome(cohorts=[("a",)])
    events = tuple(WHOLE.replace(aggregation=kind, cohort=19 if kind else 0) for kind in sums)
    own = replace(own, provenance=own.provenance.replace(subjects={"a": events}))
    assert claim in board(written(own, settings=SUBJECT))


def test_a_segment_is_not_said_to_hide_its_label(written, outcome, board, printed):
    results = written(outcome(cohorts=[("a",)] * 2), settings=SEGMENT)
    assert "with its label" not in board(results)
    assert re.search(r"a bout of one minute the figure is 8\d in 100", board(results))
    assert "a bout of one minute has epsilon 10.7" in printed(results)


@pytest.mark.parametrize("settings", [{}, SUBJECT])
def test_only_those_who_were_asked_are_said_to_have_trained(
    written, outcome, text, board, printed, settings
):
    everyone = tuple(map(str, range(5000)))
    own = outcome((), cohorts=[everyone[:960]] if settings else (), release=WHOLE, asked=960)
    results = written(own, settings=settings, train=everyone)
    assert "Trained on 960 of 5,000 subjects" in text(results)
    for shown in (board(results), printed(results), methods(results).text):
        assert re.search("960 of the 5,000", shown)
        assert "All " not in shown


def test_what_a_model_was_built_on_is_said_everywhere(written, outcome, text, board, printed):
    origins = {"declarations": (Declaration(people=19),), "public_sources": ("Set A", "Set B")}
    results = written(outcome(cohorts=[("a",)], release=WHOLE, **origins), settings=SUBJECT)
    for shown in (text(results), board(results), printed(results)):
        assert "trained on 19 people without differential privacy" in shown
        assert "public data: Set A and Set B" in shown
    assert "It does not cover the earlier model" in text(results).partition("Methods")[0]
    stored = (results.folder / "privacy.json").read_text()
    assert '"people": 19' in stored
    assert "Set B" in stored


def test_the_days_on_real_devices_are_shown(written, outcome, text, printed):
    results = written(outcome(), settings={"federation.availability": "nightly"})
    results = replace(results, metrics=results.metrics.replace(days=11.2))
    for shown in (text(report(results)), printed(results)):
        assert "With devices online nightly, it would take about 12 days." in shown


def test_nobody_real_is_said_to_have_taken_part_only_if_all_data_is_synthetic(
    written, outcome, board
):
    run = {"synthetic": True, "id": "0a1b2c3d"}
    assert "no real person" in board(written(outcome(), **run))
    for mixed in (run | {"partly_real": True}, {"synthetic": True}):
        page = board(written(outcome(), settings={"data.source": None}, **mixed))
        assert "no real person" not in page
        assert "may also have shaped the model" in page


def test_only_a_simulation_is_said_to_run_on_one_machine(written, outcome, text):
    assert "played every device" in text(written(outcome()))
    assert "played every device" not in text(written(outcome(), settings={"data.source": None}))


def test_the_methods_follow_what_ran_and_name_nobody(written, outcome, text):
    own = outcome(FIVE)
    results = written(own, train=NINETEEN, citation="Its authors.")
    plain, weights = methods(results), sum(w.numel() for w in own.model.parameters())
    assert text(results).endswith(" ".join([plain.text, *plain.references]))
    for said in (
        "acceleration from 24 people (study [1]), resampled to 50 Hz",
        "posture (2 classes; 8 s windows, 50% overlap)",
        "mood (a score from 0 to 10; 30 s windows, no overlap)",
        "5 were held out",
        f"{weights:,} parameters",
        "SimCLR [2, 3]",
        "in 3 rounds of FedAvg",
        "no formal privacy guarantee",
        "100 windows of 5 people for posture",
    ):
        assert said in plain.text
    assert plain.references[0] == "Its authors."
    assert not re.search(r"fine-tuned|epsilon|\b[pt]\d", plain.text)
    private = outcome(FIVE, cohorts=[NINETEEN], release=WHOLE)
    noisy = methods(written(private, settings=SUBJECT, train=NINETEEN)).text
    assert "epsilon 7.99 and delta 1e-05" in noisy
    assert "FedAvg" not in noisy


def test_folds_are_pooled_in_the_subjects_order_and_priced_together(
    written, outcome, text, printed
):
    folds = [outcome(test, cohorts=[("a", "b")] * 4) for test in (["1", "3"], ["2", "10"])]
    results = written(*folds, settings=SEGMENT)
    assert re.findall(r"^(\d+) +0\.900", printed(results), re.M) == ["1", "2", "3", "10"]
    for shown in (text(results), printed(results)):
        assert "4 unseen subjects, pooled over 2 folds" in shown
        assert "costs epsilon 1.87" in shown


def test_the_privacy_section_gives_stages_views_and_limits(written, outcome, text):
    page = text(written(outcome(cohorts=[("a", "b"), ("a",)] * 2), settings=SEGMENT))
    assert "Pretraining nothing 0" in page
    assert "Linear head 1.28 4 6.000 1" in page
    assert "if all other devices collude 2.76 64% Moderate" in page
    assert re.search(r"A whole person [\d,]+ 100% No meaningful protection", page)
    for said in ("replaced by zero", "outside any guarantee", "no outside review", "Poisoning"):
        assert said in page


def test_each_persons_epsilon_grows_only_in_their_rounds_to_the_stated_figure(written, outcome):
    results = written(outcome(cohorts=[("a", "b", "c"), ("a",)] * 2), settings=SEGMENT)
    assert [line.subjects for line in results.timelines] == [("a",), ("b", "c")]
    for line in results.timelines:
        assert line.points[0] == (0, 0)
        assert line.points[-1] == (4, results.privacy.subjects[line.subjects[0]].epsilon)
    rises = np.diff([epsilon for _, epsilon in results.timelines[1].points]) > 0
    assert rises.tolist() == [True, False, True, False]


def test_a_timeline_starts_at_what_an_earlier_run_cost(written, outcome):
    own = outcome(cohorts=[("a", "b")])
    own = replace(own, inherited={"a": (own.charges[0].event,)})
    a, b = (dict(line.points) for line in written(own, settings=SEGMENT).timelines)
    assert a[1] > a[0] == b[1] > b[0] == 0


def test_two_thousand_subjects_fit_a_small_page_and_a_short_summary(
    written, outcome, text, printed
):
    results = written(outcome([f"s{n}" for n in range(2000)]))
    assert "s1999 0.900" in text(results)
    assert (results.folder / "report.html").stat().st_size < 1.5e6
    assert "1,960 more are in metrics.json" in printed(results)
    assert len(printed(results).splitlines()) < 110


def test_names_are_neither_markup_nor_codes_in_the_terminal(written, outcome, printed):
    shown = printed(written(outcome([*HOSTILE, "\x1b[2Jgone"])))
    assert all(name in shown for name in HOSTILE)
    assert "\x1b" not in shown


@pytest.mark.parametrize("values", [[0], [3.5, 3.5], [-2, 0.3], [1e-9, 2e-9], [0.1, 0.3], [5, 9e5]])
def test_an_axis_holds_its_values_between_a_few_ticks(values):
    axis = Axis.over(values)
    assert all(0 <= axis.place(value) <= 100 for value in values)
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 8


def test_in_a_phones_browser_it_fits_asks_for_nothing_and_keeps_names_as_text(
    written, outcome, browser
):
    own = outcome(HOSTILE, HOSTILE, unknown=1, cohorts=[HOSTILE, HOSTILE[:2]])
    results = written(own, settings=SEGMENT, data="".join(HOSTILE), citation=HOSTILE[0])
    address, requests = (results.folder / "report.html").as_uri(), []
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    page.click("summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("script, img").count() == 0
    assert page.locator(".matrix thead span").all_text_contents() == list(HOSTILE)
    assert page.locator("#target-mood tbody th").all_text_contents() == list(HOSTILE)
    assert page.locator("#privacy polyline").first.bounding_box()["width"] > 200
    page.locator(".scroll:has(.matrix)").evaluate("box => box.scrollLeft = 1000")
    assert all(row.bounding_box()["x"] >= 0 for row in page.locator(".matrix tbody th").all())
    assert requests == [address]


def test_the_longest_boards_page_prints_light_on_two_sheets(written, outcome, browser):
    origins = {"declarations": (Declaration(people=19),)}
    origins["public_sources"] = [f"Set {n} ({'Its Author, ' * 6}2019)" for n in range(3)]
    folds = [outcome(test, cohorts=[NINETEEN], **origins) for test in (FIVE[:2], FIVE[2:])]
    results = written(*folds, settings=SEGMENT, train=NINETEEN, id="0a1b2c3d", started="2031-05-06")
    page = browser.new_page(color_scheme="dark")
    page.set_content(board_page(results.privacy, Outline.of(results.config)))
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 2
    page.emulate_media(media="print")
    ink = page.evaluate("getComputedStyle(document.body).color")
    assert max(map(int, re.findall(r"\d+", ink))) < 80
