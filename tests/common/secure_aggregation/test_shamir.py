import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwear_common.protocol.secure_aggregation import shamir
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, MIN_COHORT, threshold


def words(data):
    return np.frombuffer(data, "<u2")


def test_the_threshold_is_the_least_number_above_two_thirds():
    for size in range(MIN_COHORT, MAX_COHORT + 1):
        assert 3 * (threshold(size) - 1) <= 2 * size < 3 * threshold(size)


@given(st.integers(MIN_COHORT, MAX_COHORT), st.randoms(use_true_random=True))
def test_any_threshold_of_shares_gives_the_secret_and_one_fewer_does_not(size, random):
    secret = shamir.random_secret(64)
    shares = list(enumerate(shamir.split(secret, size, threshold(size))))
    chosen = random.sample(shares, threshold(size))
    assert shamir.combine(dict(chosen)) == secret
    assert shamir.combine(dict(chosen[1:])) != secret


def test_random_secrets_stay_in_the_field():
    secret = shamir.random_secret(2_000_000)
    assert len(secret) == 2_000_000
    assert shamir.PRIME - 3 <= words(secret).max() < shamir.PRIME


@pytest.mark.parametrize("word", [0, shamir.PRIME - 1])
def test_shares_below_the_threshold_are_jointly_uniform_whatever_the_secret(word):
    first, second, _ = shamir.split(np.full(64_000, word, "<u2").tobytes(), 3, 3)
    counts, *_ = np.histogram2d(words(first), words(second), 8, [(0, shamir.PRIME)] * 2)
    assert np.abs(counts - 1000).max() < 7 * np.sqrt(1000)
