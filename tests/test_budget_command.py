import json
import re
import shutil
import sys

import pytest

import fedwear
from fedwear.cli import main
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import Policy
from fedwear_common.privacy.events import Event
from fedwear_simulation.datasets.download import Download

STUDY = "--data synthetic:9 --sensors acc --epsilon 2 --unit segment --folds 3"
ROUNDS = "privacy.linear.rounds=3"
RELEASE = Event(stage="linear", unit="subject", trust="distributed", noise_multiplier=4, honest=4)


@pytest.fixture
def budget(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(Download, "fetch", lambda _: pytest.fail("it tried a download"))

    def command(words, *paths, status=0):
        monkeypatch.setattr(sys, "argv", ["fedwear", "budget", *words.split(), *map(str, paths)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else json.loads(out) if "--json" in words else " ".join(out.split())

    return command


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("budget") / "run"
    return fedwear.simulate(
        "synthetic:9", out, sensors="acc", epsilon=2, unit="segment", folds=3, settings=[ROUNDS]
    )


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")


def test_a_plan_foretells_the_run_and_writes_nothing(budget, finished, tmp_path):
    plan, spent = budget(f"plan {STUDY} --set {ROUNDS} --json"), finished.privacy
    assert plan["stages"].keys() == spent.stages.keys()
    for stage, own in spent.stages.items():
        assert plan["stages"][stage] == pytest.approx(dict(own), rel=1e-3)
    assert plan["epsilon"] == pytest.approx(spent.epsilon, rel=1e-3)
    assert plan["epsilon_all_folds"] == pytest.approx(spent.epsilon_all_folds, rel=1e-3)
    assert plan["other_views"]["minute"] == pytest.approx(spent.other_views["minute"], rel=1e-3)
    assert plan["other_views"]["hour"] >= spent.other_views["hour"]
    assert "subject" not in plan["other_views"]
    assert (plan["synthetic"], list(tmp_path.iterdir())) == (True, [])


def test_a_plan_needs_no_data(budget):
    few, many = (budget(f"plan --epsilon 3 --subjects {n} --json") for n in (20, 2000))
    assert (few["training_subjects"], few["tasks"], few["synthetic"]) == (20, ["activity"], False)
    assert 2.9 < few["epsilon"] <= 3
    assert (few["cohort"], many["cohort"]) == (20, 2000)
    assert (few["protocols"], many["protocols"]) == (["peers"], ["helper"])
    assert many["asked"] == 2000
    assert (
        budget("plan --epsilon 3 --subjects 2000 --set federation.cohort=20 --json")["asked"] < 1000
    )
    tired = budget("plan --epsilon 3 --subjects 20 --set fatigue.range=[0,10] --json")
    assert tired["tasks"] == ["fatigue"]


def test_a_hopeless_plan_says_that_it_would_be_refused(budget):
    assert "would be refused" in budget("plan --epsilon 0.5 --subjects 8")
    assert budget("plan --epsilon 8 --subjects 80 --json")["refusal"] is None


def test_a_plan_for_motionsense_downloads_nothing(budget):
    shares = "--set privacy.shares.statistics=1 --set privacy.shares.linear=3"
    shown = budget(f"plan --data motionsense --epsilon 8 {shares}")
    for said in (
        "MotionSense: 19 training",
        "Linear head 75%",
        "Fine-tuning 0% nothing",
        "collude",
    ):
        assert said in shown
    assert "synthetic" not in shown


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("plan --subjects 20", "Add --epsilon"),
        ("plan --epsilon 1 --subjects 2", "Too few subjects"),
        ("plan --epsilon 1 --subjects 20 --folds 5", "Leave it out"),
        ("plan --epsilon 1 --subjects 20 --from earlier", "Give --data"),
        ("plan --epsilon 1 --data nowhere", "nowhere"),
        ("show nowhere", "does not exist"),
        ("show .", "no run and no ledger"),
    ],
)
def test_bad_input_gets_one_line(budget, words, remedy):
    (line,) = budget(words, status=2).splitlines()
    assert remedy in line


def test_a_finished_run_is_priced_from_its_events_not_its_figures(budget, finished, run):
    (run / "privacy.json").write_text(finished.privacy.replace(epsilon=0.1).model_dump_json())
    shown = budget("show --json", run)
    assert shown["epsilon"] == finished.privacy.epsilon
    assert shown["epsilon_all_folds"] == finished.privacy.epsilon_all_folds
    assert "which its events do not give" in budget("show", run)
    assert "synthetic" in budget("show", run / "fold-2")
    assert all((run / name / "report.html").exists() for name in ("", "fold-1", "fold-3"))


def test_a_page_for_a_board_comes_before_or_after_a_run(budget, finished, run, tmp_path):
    budget("plan --epsilon 3 --subjects 40 --set fatigue.range=[0,33] --page before.html")
    budget("show --page after.html", run)
    before, after = ((tmp_path / f"{n}.html").read_text("utf-8") for n in ("before", "after"))
    for said in ("This is a plan", "All 40 people", "to estimate fatigue", "epsilon 2.99"):
        assert said in before
    for unknown in ("acceleration", "synthetic", "a simulation"):
        assert unknown not in before
    for said in ("3 groups", "acceleration.", "to estimate activity", "synthetic", "all\n3 models"):
        assert said in after
    assert "Name a new file" in budget("show --page before.html", run, status=2)
    assert "Name a run" in budget("show --page new.html", run / "fold-1/devices/2.sqlite", status=2)
    assert (tmp_path / "before.html").read_text("utf-8") == before


@pytest.mark.parametrize(
    ("key", "value"),
    [("delta", "0"), ("delta", "2"), ("segment_seconds", "0"), ("delta", "[" * 10**5)],
    ids=lambda value: value[:20],
)
def test_a_damaged_statement_is_refused(budget, run, key, value):
    file = run / "fold-1/privacy.json"
    file.write_text(re.sub(f'"{key}": [^,]+', f'"{key}": {value}', file.read_text()))
    assert "damaged" in budget("show", file, status=2)


def test_an_unfinished_run_is_priced_from_its_ledgers(budget, finished, run):
    (run / "privacy.json").unlink()
    shown = budget("show --json", run)
    assert shown["epsilon_all_folds"] == pytest.approx(finished.privacy.epsilon_all_folds)
    shutil.rmtree(run / "fold-2")
    shutil.rmtree(run / "fold-3")
    assert budget("show --json", run)["epsilon_all_folds"] == pytest.approx(shown["epsilon"], 1e-3)
    assert "has not finished" in budget("show", run)
    (run / "fold-1/devices/2.sqlite").unlink()
    assert "no ledger of subject '2'" in budget("show", run, status=2)


def test_a_device_is_priced_under_its_own_policy(budget, tmp_path):
    ledger = Ledger.create(tmp_path / "ledger.sqlite", [RELEASE.replace(steps=4)]).path
    alone = budget("show --json", ledger)
    assert (alone["trust"], alone["left"]) == ("distributed", None)

    Policy(epsilon=10, trust="local").write(tmp_path / "policy.toml")
    shown = budget("show --json", tmp_path)
    assert shown["epsilon"] == alone["other_views"]["local"] == pytest.approx(4.377, abs=0.01)
    assert shown["left"] == 10 - shown["epsilon"]
    assert "5.62 is left" in budget("show", tmp_path)

    Policy(private=False).write(tmp_path / "policy.toml")
    assert "allows studies without DP" in budget("show", tmp_path)


def test_a_missing_or_damaged_ledger_is_never_shown_as_unspent(budget, tmp_path):
    Policy().write(tmp_path / "policy.toml")
    assert "missing, damaged" in budget("show", tmp_path, status=2)
    assert budget("show --json", Ledger.create(tmp_path / "ledger.sqlite").path)["left"] == 8
    (tmp_path / "ledger.sqlite").write_text("not a database")
    assert "missing, damaged" in budget("show", tmp_path, status=2)
