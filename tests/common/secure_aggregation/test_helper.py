"""The helper, against an honest server and against one that cheats."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwear_common.protocol.secure_aggregation.enrolment import certify
from fedwear_common.protocol.secure_aggregation.helper import Helper, HelperAnswer, HelperQuery
from fedwear_common.protocol.secure_aggregation.masks import apply_masks
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity, sign
from fedwear_common.protocol.secure_aggregation.round_records import MemoryRecord, SqliteRecord
from fedwear_common.protocol.secure_aggregation.sealing import (
    RoundTerms,
    helper_public_key,
    new_helper_key,
    seal_mask,
)

TERMS = RoundTerms(digest=b"d" * 32, round=b"r" * 32, minimum=4, dimension=5)
SECRET, ENROLMENT = new_helper_key(), new_identity()
IDENTITIES = {name: new_identity() for name in "abcdef"}
CERTIFICATES = {n: certify(ENROLMENT, n, public_identity(key)) for n, key in IDENTITIES.items()}


def contribute(name, terms=TERMS, identity=None, helper=SECRET):
    return seal_mask(terms, name, identity or IDENTITIES[name], helper_public_key(helper))


MADE = {name: contribute(name) for name in IDENTITIES}


def listed(names):
    return [(CERTIFICATES[name], MADE[name][1]) for name in names]


def ask(record, seeds, terms=TERMS):
    helper = Helper(SECRET, public_identity(ENROLMENT), record)
    return HelperAnswer.unpack(helper.answer(HelperQuery(terms=terms, seeds=seeds).pack()))


@pytest.fixture
def record(tmp_path):
    return SqliteRecord.create(tmp_path / "rounds.sqlite")


@given(st.lists(st.sampled_from("abcdef"), min_size=4, unique=True))
def test_the_answer_is_the_sum_of_exactly_those_masks(names):
    expected = apply_masks(np.zeros(5, np.uint64), [MADE[name][0] for name in names])
    assert ask(MemoryRecord(), listed(names)).total == expected.tobytes()


def test_a_round_has_one_set_and_one_answer_even_after_a_restart(record):
    first = ask(record, listed("abcde"))
    restarted = SqliteRecord(record.path)
    assert first.total and ask(restarted, listed("edcba")) == first
    for other in "abcd", "abcdef", "bcdef":
        assert ask(restarted, listed(other)) == HelperAnswer(refusal="answered")
    resealed = [*listed("abcd"), (CERTIFICATES["e"], contribute("e")[1])]
    assert ask(restarted, resealed) == HelperAnswer(refusal="answered")


def test_racing_queries_get_one_answer_between_them(record):
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(lambda names: ask(record, listed(names)), ["abcd", "abce", "abcf"])
    assert sum(bool(answer.total) for answer in answers) == 1


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_without_its_record_the_helper_answers_nothing(record, damage):
    damage(record.path)
    assert ask(record, listed("abcd")) == HelperAnswer(refusal="record")


def invented():
    identity = new_identity()
    return certify(identity, "x", public_identity(identity)), contribute("x", identity=identity)[1]


def renamed():
    certificate = certify(ENROLMENT, "twin", CERTIFICATES["a"].identity)
    return certificate, contribute("twin", identity=IDENTITIES["a"])[1]


def copied(terms=TERMS):
    """The colluder d signs the sealed seed of a as its own."""
    sealed = MADE["a"][1].sealed
    signature = sign(IDENTITIES["d"], terms.statement("sealed seed", "d", sealed))
    return CERTIFICATES["d"], MADE["a"][1].replace(signature=signature)


def fourth(seed):
    return lambda: (CERTIFICATES["d"], seed)


CHEATS = {
    "one device twice": (lambda: listed("a")[0], "malformed"),
    "one key under two names": (renamed, "malformed"),
    "an invented device": (invented, "not_enrolled"),
    "another's seed": (fourth(MADE["e"][1]), "bad_seed"),
    "a copied seed": (copied, "bad_seed"),
    "a seed for another helper": (fourth(contribute("d", helper=bytes(32))[1]), "bad_seed"),
    **{
        f"a seed for another {field}": (
            fourth(contribute("d", TERMS.replace(**{field: value}))[1]),
            "bad_seed",
        )
        for field, value in [
            ("digest", bytes(32)),
            ("round", bytes(32)),
            ("minimum", 3),
            ("dimension", 6),
        ]
    },
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_padded_set_is_refused_and_does_not_use_up_the_round(cheat):
    padding, refusal = CHEATS[cheat]
    record = MemoryRecord()
    assert ask(record, [*listed("abc"), padding()]) == HelperAnswer(refusal=refusal)
    assert ask(record, listed("abcd")).total


def test_the_server_can_neither_undercut_the_minimum_nor_move_seeds_to_a_new_round():
    record = MemoryRecord()
    assert ask(record, listed("abc")).refusal == "too_few"
    assert ask(record, listed("abc"), TERMS.replace(minimum=3)).refusal == "bad_seed"
    assert ask(record, listed("abcd"), TERMS.replace(round=bytes(32))).refusal == "bad_seed"


@given(st.integers(0, 10_000), st.integers(1, 255), st.booleans())
def test_a_damaged_query_is_refused(position, flip, cut):
    packed = bytearray(HelperQuery(terms=TERMS, seeds=listed("abcd")).pack())
    packed[position % len(packed)] ^= flip
    helper = Helper(SECRET, public_identity(ENROLMENT), MemoryRecord())
    answer = HelperAnswer.unpack(helper.answer(bytes(packed[: -1 if cut else None])))
    assert answer.refusal and not answer.total
