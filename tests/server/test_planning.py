from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwear_common.settings.layers import resolve
from fedwear_server.study.schedule import Cohorts
from fedwear_server.study.split import splits

SUBJECTS = [str(number) for number in range(1, 25)]


def test_the_ith_subject_is_tested_in_fold_i_mod_k():
    made = splits(resolve({"data.folds": 5}), SUBJECTS, None)
    assert [split.test for split in made] == [
        tuple(s for s in SUBJECTS if int(s) % 5 == fold % 5) for fold in range(1, 6)
    ]
    assert all(sorted(split.train + split.test) == sorted(SUBJECTS) for split in made)


@pytest.mark.parametrize(
    ("chosen", "usual", "test"),
    [
        ({}, None, ("5", "10", "15", "20")),
        ({}, ("1", "6"), ("1", "6")),
        ({"data.test_subjects": "none"}, ("1", "6"), ()),
        ({"data.validation_subjects": "5"}, None, ("10", "15", "20")),
    ],
)
def test_who_is_held_out(chosen, usual, test):
    (split,) = splits(resolve(chosen), SUBJECTS, usual)
    assert split.test == test
    assert not {*split.train} & {*split.test, *split.validation}


@given(st.integers(3, 200), st.integers(3, 64), st.integers(1, 40))
def test_everyone_is_asked_equally_often_and_never_more_than_was_priced(people, size, rounds):
    cohorts = Cohorts([str(n) for n in range(people)], size, 0)
    drawn = [cohorts.of_round(index) for index in range(rounds)]
    assert {len(set(cohort)) for cohort in drawn} == {min(size, people)}
    assert max(Counter(s for cohort in drawn for s in cohort).values()) == cohorts.most_turns(
        rounds
    )
    census = cohorts.census()
    assert sorted(int(s) for cohort in census for s in cohort) == list(range(people))
    assert min(map(len, census)) >= 3
