import json
import sys

import numpy as np
import pytest

import fedwear
from fedwear.cli import main
from fedwear.forecasting import forecast
from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_server.aggregation.federation import Federation
from fedwear_server.study.progress import Silent
from fedwear_simulation.forecast import forecasting
from fedwear_simulation.forecast.pilot import Pilot
from fedwear_simulation.forecast.resampling import PilotDevices, Resampled, ResampledFederation
from fedwear_simulation.hosts.exchange import LocalLink
from fedwear_simulation.hosts.inline import host
from fedwear_simulation.simulation import Simulation

STUDY = {
    "data.source": "synthetic:6",
    "data.sensors": "acc",
    "data.tasks": "activity",
    "privacy.epsilon": 8,
    "privacy.linear.rounds": 4,
}


@pytest.mark.parametrize("aggregation", ["peers", "helper"])
def test_its_sums_are_those_of_real_devices_with_as_much_noise(tmp_path, monkeypatch, aggregation):
    simulation = Simulation.plan(STUDY | {"federation.aggregation": aggregation}, tmp_path / "run")
    devices = PilotDevices(simulation.dataset)
    shortcut, real = ResampledFederation(simulation.studies[0].design, str, devices), Federation.sum
    noises = []

    def both(self, instruction, *rest):
        total, ours = real(self, instruction, *rest), shortcut.sum(instruction)
        assert ours.variance == pytest.approx(total.variance)
        clean = sum(devices.vector(name, instruction) for name in instruction.cohort)
        noises.append([(own.vector - clean) / total.variance**0.5 for own in (total, ours)])
        return total

    monkeypatch.setattr(Federation, "sum", both)
    simulation.run(lambda people: LocalLink(host, people.pack()), Silent())
    drawn = np.concatenate(noises, 1)
    assert drawn.std(1) == pytest.approx([1, 1], abs=4 / drawn.shape[1] ** 0.5)


def test_a_tested_person_is_never_copied_and_copies_cost_nothing(monkeypatch):
    pilot = Pilot.open(STUDY | {"data.folds": 2})
    made, computed, resample, compute = [], [], Resampled.of, TorchBackend.compute
    monkeypatch.setattr(Resampled, "of", lambda *given: made.append(resample(*given)) or made[-1])
    monkeypatch.setattr(TorchBackend, "compute", lambda *a: computed.append(1) or compute(*a))
    outcomes = pilot.private(300, 8)
    for data, outcome, test in zip(made, outcomes, pilot.folds, strict=True):
        trained = {data.originals[name] for name in outcome.provenance.subjects}
        assert outcome.provenance.asked == 300
        assert trained == set(pilot.dataset.subjects) - set(test)
        assert set(outcome.test["activity"]) == set(test)
    assert len(computed) <= pilot.people * (len(outcomes[0].history) + 2)


@pytest.mark.parametrize(
    ("needed", "known", "found"),
    [
        (60, [20, 50, 200], (75, 50)),
        (1, [20], (5, None)),
        (900, [20], (1000, 750)),
        (10**6, [20], (None, 5000)),
        (7000, [10_000], (10_000, 5000)),
    ],
)
def test_the_search_brackets_the_number_needed_in_a_few_studies(needed, known, found):
    tried = set()
    result = forecasting._fewest(lambda size: tried.add(size) or size >= needed, known)
    assert tuple(result.values()) == found
    assert len(tried - set(known)) <= 4


def test_the_command_gives_a_table_json_and_a_chart(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(forecasting, "_SIZES", ())
    words = "budget forecast --data synthetic:6 --sensors acc --subjects 400,6 --epsilon 2 --json"
    more = ["--folds", "2", "--set", "privacy.linear.rounds=4", "--page", str(tmp_path / "f.html")]
    monkeypatch.setattr(sys, "argv", ["fedwear", *words.split(), *more])
    with pytest.raises(SystemExit, match="0"):
        main()
    found = json.loads(capsys.readouterr().out)
    activity, fatigue = found["targets"].values()
    few, many = (own["score"] for own in activity["expected"])
    assert few + 0.1 < many < activity["without_dp"] + 0.1
    assert (activity["measure"], fatigue["measure"]) == ("f1_weighted", "mae")
    page = (tmp_path / "f.html").read_text("utf-8")
    for said in ("Resampled people flatter", "Without DP", f"<td>{many:.3f}</td>", "<circle"):
        assert said in page
    assert [file.name for file in tmp_path.iterdir()] == ["f.html"]


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({"subjects": "20,many"}, "--subjects"),
        ({"subjects": []}, "--subjects"),
        ({"subjects": 2}, "--subjects"),
        ({"epsilon": [1, 0]}, "privacy.epsilon"),
        ({"subjects": range(3, 200)}, "Give fewer"),
        ({"data": "synthetic:3"}, "Add people"),
        ({"settings": {"initial.run": "earlier"}}, "no earlier run"),
        ({"settings": {"data.tasks": "none"}}, "no labels"),
    ],
)
def test_bad_input_is_refused_before_any_study(given, remedy):
    with pytest.raises(fedwear.InputError, match=remedy):
        forecast(**{"data": "synthetic:6", "sensors": "acc"} | given)
