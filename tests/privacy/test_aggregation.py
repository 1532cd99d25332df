"""What `Federation.sum` promises, under both kinds of secure aggregation and with real devices."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedwear_client.core.release import release
from fedwear_common.errors import Refusal
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import Mechanism, Noise, Resolution
from fedwear_common.protocol.secure_aggregation.helper import HelperAnswer, HelperQuery
from fedwear_common.protocol.secure_aggregation.sealing import SealedSeed
from fedwear_common.protocol.tasks import Gram, LabelCounts
from fedwear_common.protocol.words import unpack_words
from fedwear_server.aggregation.federation import Federation, RoundLost
from privacy import rig
from privacy.rig import alike, asking, plain, recorded

LABELS = [0, 0, 2, 1]


def make(folder, aggregation, size=7, labels=LABELS):
    return rig.Fleet(folder, size, load=recorded(alike(4), labels), aggregation=aggregation)


@pytest.fixture(params=["peers", "helper"])
def fleet(request, tmp_path):
    return make(tmp_path, request.param)


@pytest.fixture
def helped(tmp_path):
    return make(tmp_path, "helper")


def counts(fleet):
    return plain(LabelCounts(target="activity"), cohort=fleet.cohort, disclosure="masked")


def noisy(fleet, task=rig.LINEAR, **noise):
    return asking(task, cohort=fleet.cohort, trust="distributed", **noise)


def charged(fleet):
    return tuple(name for name, device in fleet.devices.items() if device.ledger.events())


@pytest.mark.parametrize("present", [7, 5])
def test_the_sum_is_exactly_that_of_those_who_answered(fleet, present):
    fleet.silent = fleet.cohort[present:]
    total = fleet.sum(counts(fleet))
    assert total.subjects == fleet.cohort[:present] and total.variance == 0
    assert total.vector.tolist() == [2 * present, present, present] * 2
    words = [np.frombuffer(response.total, "<i8") for response in fleet.heard if response.total]
    assert len(set(np.concatenate(words))) == 6 * present  # Equal vectors look unrelated.


def test_short_words_hold_the_sum_of_devices_that_are_all_at_the_limit(tmp_path):
    """More windows than a device uses, and every input clamped, half of them at each end."""
    model = Model.restore(rig.model("none").snapshot())
    centre = model.heads["activity"].scaling.centre
    centre[:] = 1e9 * (-1) ** torch.arange(len(centre))
    gram = asking(Gram(target="activity"), on=model).replace(noise=None, disclosure="masked")
    for aggregation in "peers", "helper":
        (folder := tmp_path / aggregation).mkdir()
        fleet = rig.Fleet(folder, 3, load=recorded(alike(2100)), aggregation=aggregation)
        instruction = gram.replace(cohort=fleet.cohort)
        total, limit = fleet.sum(instruction).vector, instruction.mechanism.limit
        assert total.max() == 3 * limit == -total.min()
        assert {len(each.total) for each in fleet.heard} - {0} == {5 * instruction.dimension}


@given(st.integers(1, 100_000), st.floats(1, 1e12), st.integers(-30, 0))
def test_no_sum_within_the_limit_wraps_and_a_value_past_it_is_refused(size, limit, exponent):
    by = Mechanism(2, size, None, resolution=Resolution(limit, 2.0**exponent))
    unit = np.array([[1.0, -1.0]]) * min(by.limit, by.bound / 2)
    own = unpack_words(release(iter([[unit]]), by, None, {}), by.word_bytes)
    total = by.decode(own * np.uint64(size))
    assert np.abs(total - size * unit[0]).max() <= size * by.grid
    with pytest.raises(Refusal, match="too large"):
        release(iter([[np.array([[1.001 * by.limit, 0]])]]), by, None, {})


def test_too_few_answers_lose_the_round_and_say_who_was_asked(fleet):
    fleet.silent = fleet.cohort[4:]
    with pytest.raises(RoundLost, match="4 devices") as lost:
        fleet.sum(noisy(fleet))
    assert lost.value.asked == fleet.cohort and set(lost.value.absent) == set(fleet.silent)


def test_many_colluders_raise_the_number_of_answers_that_a_sum_needs(fleet):
    fleet.silent = fleet.cohort[6:]
    assert (
        len(fleet.sum(noisy(fleet, colluders=4).replace(minimum=6 * bool(fleet.helper))).subjects)
        == 6
    )
    fleet.silent = fleet.cohort[5:]
    with pytest.raises(RoundLost, match="5 devices"):
        fleet.sum(noisy(fleet, colluders=4))


def test_the_charge_is_recorded_before_any_device_is_asked(fleet):
    seen = []
    fleet.federation.sum(noisy(fleet), (), lambda asked: seen.append((asked, charged(fleet))))
    assert seen == [(fleet.cohort, ())] and charged(fleet) == fleet.cohort


def test_the_server_and_the_devices_derive_the_same_event(fleet):
    instruction = fleet.federation.prepare(noisy(fleet))
    fleet.sum(instruction)
    (event,) = fleet.devices["s0"].ledger.events()
    assert event == instruction.mechanism.event("test", 0, 0)
    assert event.aggregation == ("helper" if fleet.helper else "peers")


def test_an_exact_sum_has_everyone_or_is_never_unmasked(fleet):
    instruction = fleet.federation.prepare(counts(fleet), exact=True)
    fleet.silent = fleet.cohort[6:]
    with pytest.raises(RoundLost, match="needs 7"):
        fleet.sum(instruction)
    fleet.silent = ()
    assert fleet.sum(instruction).subjects == fleet.cohort


def test_devices_hold_a_server_to_the_minimum_that_it_named(fleet, monkeypatch):
    instruction = fleet.federation.prepare(counts(fleet), exact=True)
    fleet.silent = fleet.cohort[6:]
    collect = fleet.federation._coordinator.collect
    monkeypatch.setattr(fleet.federation._coordinator, "collect", lambda *a: collect(*a[:-2]))
    gather = fleet.federation.collect
    monkeypatch.setattr(
        fleet.federation,
        "collect",
        lambda pending: gather(pending) or vars(pending).update(minimum=3),
    )
    with pytest.raises(RoundLost, match=r"had restarted|helper found too few"):
        fleet.sum(instruction)


@pytest.mark.parametrize("aggregation", ["peers", "helper"])
def test_with_nobody_absent_the_noise_is_within_five_percent_of_the_need(tmp_path, aggregation):
    fleet = rig.Fleet(tmp_path, 19, aggregation=aggregation)
    instruction = noisy(fleet, rig.FINETUNE)
    total, needed = fleet.sum(instruction), 10 * instruction.mechanism.sensitivity
    assert 1 <= total.variance**0.5 / needed <= 1.03
    assert float(total.vector.std()) == pytest.approx(total.variance**0.5, rel=0.02)


def test_a_survivor_that_leaves_before_unmasking_leaves_its_surplus_in_the_variance(tmp_path):
    fleet = rig.Fleet(tmp_path, 4)
    instruction = noisy(fleet, rig.FINETUNE)

    def carry(request):
        return fleet.carry(request.only(fleet.cohort[:3]) if charged(fleet) else request)

    total = Federation(carry, fleet.roster).sum(instruction)
    needed = (10 * instruction.mechanism.sensitivity) ** 2
    assert total.variance == pytest.approx(needed * (3 / 3 + 1 / 2))
    assert float(total.vector.std()) == pytest.approx(total.variance**0.5, rel=0.02)


def test_a_vector_far_past_the_clip_is_caught_by_its_norm(fleet):
    instruction = noisy(fleet, multiplier=1)
    excess = np.uint64(10 * instruction.noise.clip / instruction.mechanism.grid)

    def carry(request):
        for response in fleet.carry(request):
            if response.total and "s0" in response.notes:
                vector = np.frombuffer(response.total, "<u8") + excess
                response = response.replace(total=vector.tobytes())
            yield response

    with pytest.raises(RoundLost, match="longer than honest devices"):
        Federation(carry, fleet.roster, fleet.helper).sum(instruction)


@given(
    st.integers(1, 2000),
    st.integers(3, 300),
    st.floats(0.01, 100),
    st.sampled_from([None, 1.0, 0.3, 0.001]),
    st.integers(0, 2**32),
)
def test_the_longest_honest_sum_passes_the_norm_check(dimension, size, multiplier, rate, seed):
    """Every unit is at the clip, and all point the way that the noise does."""
    rng, unit = np.random.default_rng(seed), "segment" if rate else "subject"
    noise = Noise(
        unit=unit, trust="distributed", multiplier=multiplier, clip=2, sample_rate=rate or 1
    )
    by, segments = Mechanism(dimension, size, noise), dict.fromkeys(map(str, range(size)), 40)
    units = rng.binomial(40 * size, rate) if rate else size
    length = 2 * units + np.linalg.norm(rng.normal(0, by.variance(size) ** 0.5, dimension))
    assert length <= by.largest_norm(size, segments, by.variance(size))


def test_a_round_lost_before_the_instruction_went_out_asked_nobody(tmp_path):
    fleet = make(tmp_path, "peers")
    few = Federation(lambda request: fleet.carry(request.only(fleet.cohort[:4])), fleet.roster)
    with pytest.raises(RoundLost) as lost:
        few.sum(noisy(fleet), (), lambda _: pytest.fail("it recorded a charge"))
    assert lost.value.asked == () == charged(fleet)


def test_with_a_helper_a_devices_request_does_not_grow_with_the_cohort(helped):
    def size(count):
        cohort = tuple(f"s{index}" for index in range(count))
        return len(helped.federation.prepare(noisy(helped).replace(cohort=cohort)).for_devices())

    assert size(300) == size(50_000)
    helped.sum(noisy(helped))
    assert len(helped.heard) == 7  # One message from each.


def test_a_device_that_is_asked_again_sends_its_stored_message_for_nothing(helped, tmp_path):
    helped.devices["s0"] = replace(helped.devices["s0"], outbox=tmp_path / "outbox")
    instruction = helped.federation.prepare(noisy(helped))
    request = rig.Request(
        notes={"s0": b""}, contributors=("s0",), instruction=instruction.for_devices()
    )
    (first,) = helped.carry(request)
    helped.devices["s0"] = replace(helped.devices["s0"])  # It restarts.
    assert list(helped.carry(request)) == [first]
    assert helped.sum(instruction).subjects == helped.cohort
    assert rig.steps(helped.devices["s0"].ledger) == 1
    helped.sum(noisy(helped))
    assert rig.steps(helped.devices["s0"].ledger) == 2


def test_a_round_goes_on_after_a_crash_with_devices_that_are_never_online_together(helped):
    link, saved = replace(helped.helper, run=bytes(32)), []

    class OneAtATime(Federation):
        def collect(self, pending):
            if saved:
                pending.restore(saved[-1])
            request = pending.request(pending.cohort)
            for response in helped.carry(request.only(request.contributors[:1])):
                assert pending.add(response) and not pending.add(response)
            saved.append(pending.save())

    for _ in range(4):
        with pytest.raises(RoundLost):
            OneAtATime(helped.carry, helped.roster, link).sum(counts(helped))
    assert OneAtATime(helped.carry, helped.roster, link).sum(counts(helped)).vector[0] == 10
    with pytest.raises(RoundLost, match="already answered"):
        OneAtATime(helped.carry, helped.roster, link).sum(counts(helped))


def test_a_badly_signed_seed_costs_only_its_sender(helped):
    def carry(request):
        for response in helped.carry(request):
            if note := response.notes.get("s0"):
                forged = SealedSeed.unpack(note).replace(signature=bytes(64))
                response = response.replace(notes={"s0": forged.pack()})
            yield response

    total = Federation(carry, helped.roster, helped.helper).sum(counts(helped))
    assert total.subjects == helped.cohort[1:] and total.vector[0] == 12


def unreachable(query, honest):
    raise ConnectionRefusedError


def rewritten(change):
    def answer(query, honest):
        total = np.frombuffer(HelperAnswer.unpack(honest(query)).total, "<u8")
        return HelperAnswer(total=change(total).tobytes()).pack()

    return answer


def without_one(query, honest):
    asked = HelperQuery.unpack(query)
    return honest(asked.replace(seeds=asked.seeds[1:]).pack())


CHEATING_HELPERS = {
    "silence": (unreachable, "cannot be reached"),
    "rubbish": (lambda *_: b"\xc1", "malformed"),
    "a short vector": (rewritten(lambda total: total[1:]), "malformed"),
    "zeros": (rewritten(np.zeros_like), "possible range"),
    "a large shift": (rewritten(lambda total: total + np.uint64(100_000)), "longer than honest"),
    "leaving a device out": (without_one, "possible range"),
}


@pytest.mark.parametrize("cheat", CHEATING_HELPERS)
def test_a_helper_that_cheats_loses_the_round(helped, cheat):
    answer, cause = CHEATING_HELPERS[cheat]
    link = replace(helped.helper, ask=lambda query: answer(query, helped.helper.ask))
    with pytest.raises(RoundLost, match=cause):
        Federation(helped.carry, helped.roster, link).sum(
            noisy(helped, multiplier=1).replace(minimum=5)
        )


def test_what_the_helper_is_sent_holds_no_vector(helped):
    queries = []
    link = replace(
        helped.helper, ask=lambda query: queries.append(query) or helped.helper.ask(query)
    )
    Federation(helped.carry, helped.roster, link).sum(noisy(helped, rig.FINETUNE))
    assert len(queries) == 1 and len(queries[0]) < 400 * 7
