"""Whom a study asks and charges when devices come and go."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwear_common.errors import InputError, StudyError
from fedwear_common.protocol.messages import Request
from fedwear_common.protocol.tasks import LabelCounts, Moments
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.targets import public_targets
from fedwear_server.aggregation.federation import Federation
from fedwear_server.study.design import Design
from fedwear_server.study.differencing import regroup, safe_cohort
from fedwear_server.study.progress import Silent
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.split import Split
from privacy import rig

COUNTS = LabelCounts(target="activity")
MEAN = Moments(of="inputs", target="activity", moment="mean")
PRIVATE = {"privacy.epsilon": 8}


def design(subjects, chosen=()):
    fixed = {"data.sensors": "acc", "data.tasks": "activity", "data.classes": rig.CLASSES}
    fixed |= {"data.rate": 50, "data.window": 1, "model.encoder": "none"}
    return Design(public_targets(resolve(fixed | dict(chosen)), ""), Split(train=subjects))


class Trial:
    """A study's rounds over real devices. `away(request)` names those who miss a request."""

    def __init__(self, folder, size, chosen=()):
        self.fleet = rig.Fleet(folder, size, load=rig.recorded(rig.alike(4)))
        self.design, self.folder = design(self.fleet.cohort, chosen), folder
        self.away, self.rounds = lambda request: (), self.start()

    def start(self):
        noises = {"statistics": rig.asking(trust="distributed").noise}
        federation = Federation(self.carry, self.fleet.roster)
        return Rounds(self.design, federation, self.folder, noises, Silent())

    def carry(self, request: Request):
        away = self.away(request)
        return self.fleet.carry(request.only([s for s in request.notes if s not in away]))

    def charges(self):
        """The server's count for each subject, and each device's own."""
        cohorts = [charge.cohort for charge in self.start().state.charges]
        server = [sum(name in cohort for cohort in cohorts) for name in self.fleet.cohort]
        return server, [rig.steps(device.ledger) for device in self.fleet.devices.values()]


@pytest.mark.parametrize("method", ["census", "round"])
def test_a_round_that_asked_nobody_is_tried_again_and_charged_once(tmp_path, method):
    trial, outages = Trial(tmp_path, 4, PRIVATE), iter([("s0", "s1")])
    trial.away = lambda _: next(outages, ())
    place = (0,) if method == "round" else ()
    assert len(getattr(trial.rounds, method)("statistics", MEAN, *place, 1.0).subjects) == 4
    assert trial.charges() == ([1] * 4, [1] * 4)


def test_a_study_that_stops_before_asking_anyone_has_spent_nothing(tmp_path):
    trial = Trial(tmp_path, 4, PRIVATE)
    trial.away = lambda _: ("s0", "s1")
    with pytest.raises(StudyError, match="3 lost rounds"):
        trial.rounds.census("statistics", MEAN, 1.0)
    assert trial.charges() == ([0] * 4, [0] * 4)
    trial.away = lambda _: ()
    assert trial.start().census("statistics", MEAN, 1.0)


def test_a_lost_release_is_asked_again_of_those_who_were_never_asked(tmp_path):
    trial, late = Trial(tmp_path, 10, PRIVATE), ("s7", "s8", "s9")
    absences = iter([late, late, ("s0",)])  # The third exchange asks for vectors.
    trial.away = lambda _: next(absences, ())
    assert trial.rounds.census("statistics", MEAN, 1.0).subjects == late
    assert trial.charges() == ([1] * 10, [0] + [1] * 9)


def test_one_dropout_between_two_plain_sums_does_not_show_that_person(tmp_path):
    trial = Trial(tmp_path, 7)
    first = trial.rounds.census("statistics", COUNTS)
    trial.away = lambda request: ("s3",) if request.contributors else ()
    second = trial.start().census("linear", COUNTS)  # The server restarts in between.
    assert len(first.subjects) == 7 and len(second.subjects) == 4 and "s3" not in second.subjects
    trial.away = lambda _: ()
    assert trial.start().census("linear", COUNTS).subjects == first.subjects


def test_a_plain_study_that_is_too_small_to_lose_anyone_stops_with_the_remedy(tmp_path):
    trial = Trial(tmp_path, 4)
    trial.rounds.census("statistics", COUNTS)
    trial.away = lambda _: ("s3",)
    with pytest.raises(StudyError, match="Bring them back"):
        trial.rounds.census("linear", COUNTS)


@given(st.lists(st.sets(st.sampled_from("abcdefghijkl"), max_size=5), min_size=2, max_size=8))
def test_no_combination_of_sums_isolates_fewer_than_three(absences):
    everyone, groups, sums = "abcdefghijkl", (), []
    for absent in absences:
        cohort = safe_cohort([s for s in everyone if s not in absent], groups)
        assert not absent & set(cohort)
        groups = regroup(groups, cohort)
        sums.append([subject in cohort for subject in everyone])
    sums = np.array(sums, float)
    rank = np.linalg.matrix_rank(sums)
    # A combination that is zero outside a pair would be lost along with the pair's columns.
    for pair in combinations(range(len(everyone)), 2):
        assert np.linalg.matrix_rank(np.delete(sums, pair, 1)) == rank


@pytest.mark.parametrize(
    ("subjects", "chosen", "size", "aggregation"),
    [
        (256, PRIVATE, 256, "peers"),
        (5000, PRIVATE, 5000, "helper"),
        (5000, {}, 32, "helper"),
        (9, PRIVATE | {"federation.aggregation": "helper"}, 9, "helper"),
        (300, PRIVATE | {"federation.aggregation": "peers", "federation.cohort": 50}, 50, "peers"),
    ],
)
def test_a_private_round_asks_everyone(subjects, chosen, size, aggregation):
    planned = design(tuple(map(str, range(subjects))), chosen)
    assert (len(planned.cohorts.of_round(3)), planned.aggregation) == (size, aggregation)


def test_too_many_peers_are_refused_with_the_remedy():
    with pytest.raises(InputError, match="helper"):
        design(tuple(map(str, range(300))), PRIVATE | {"federation.aggregation": "peers"})
