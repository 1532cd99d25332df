"""Nothing lowers a device's recorded spend, and nothing takes it past the budget."""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.core import ledger as ledger_module
from fedwear_client.core.ledger import Ledger
from fedwear_common.errors import Refusal
from fedwear_common.privacy.accounting import epsilon
from privacy import rig
from privacy.rig import asking

POLICY = rig.OPEN.replace(private=True, epsilon=1.0)
EVENT = rig.mechanism(asking()).event("test", 0, 0)  # Seven of these fit in the budget.


def answered(device, instruction):
    return not rig.answer(device, instruction).refusals


def test_a_device_killed_at_any_line_has_paid_for_what_it_computed(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-m", "privacy.killing", tmp_path],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])},
    )
    computed, held = np.loadtxt(printed.splitlines(), int).T
    paid = np.diff(held, prepend=1)
    assert set(paid) == set(computed) == {0, 1}
    assert (paid >= computed).all()


@pytest.mark.parametrize("planned", [1, 3, 7, 100_000])
def test_planned_steps_neither_buy_nor_lose_a_round(tmp_path, planned):
    device = rig.device(tmp_path, policy=POLICY)
    answers = [answered(device, asking(planned_steps=planned)) for _ in range(9)]
    assert answers == [True] * 7 + [False] * 2
    spent = device.ledger.events()
    assert epsilon(spent, POLICY.guarantee) <= 1 < epsilon([*spent, EVENT], POLICY.guarantee)


def test_another_run_stage_or_process_draws_on_the_same_budget(tmp_path):
    first = rig.device(tmp_path, policy=POLICY)
    devices = (replace(first, ledger=Ledger(first.ledger.path)) for _ in range(9))
    answers = [
        answered(device, asking(planned_steps=7, clip=run + 1).replace(stage=f"run {run}"))
        for run, device in enumerate(devices)
    ]
    assert sum(answers) == rig.steps(first.ledger) == 7


def test_racing_charges_cannot_both_spend_the_last_of_the_budget(tmp_path):
    ledger = Ledger.create(tmp_path / "ledger")

    def charge(_):
        with suppress(Refusal):
            ledger.charge(EVENT, POLICY.guarantee, 1)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(charge, range(16)))
    assert rig.steps(ledger) == 7


def test_a_segment_event_costs_a_subject_all_their_segments(tmp_path):
    by_segment = rig.mechanism(asking(unit="segment"))
    Ledger.create(tmp_path / "few").charge(by_segment.event("", 2, 1), POLICY.guarantee, 1)
    with pytest.raises(Refusal, match="past 1"):
        Ledger.create(tmp_path / "many").charge(by_segment.event("", 3, 1), POLICY.guarantee, 1)


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_exact_scores_and_a_claimed_epsilon_exclude_each_other(tmp_path, order, private):
    policy = POLICY.replace(share_score=True, private=private)
    device = rig.device(tmp_path, policy=policy, deployed=True)
    first, second = [asking(), rig.OWN_SCORE][::order]
    assert answered(device, first)
    assert rig.answer(device, second).refusals == {"a": "policy"}
    with pytest.raises(Refusal, match="exact score"):
        device.check(second, scores=int(second.noise is None))
    assert answered(device, first)


def test_a_stored_ledger_with_both_opens_and_takes_neither(tmp_path):
    stored = next(Path(__file__).parents[1].glob("stored/0.1.0/device/ledger.sqlite"))
    ledger = Ledger(Path(shutil.copy(stored, tmp_path)))
    assert ledger.events() and ledger.count_plain(own_score=True) == 1
    device = rig.device(tmp_path, policy=rig.OPEN.replace(share_score=True), deployed=True)
    for instruction in asking(), rig.OWN_SCORE:
        assert rig.answer(replace(device, ledger=ledger), instruction).refusals == {"a": "policy"}


def test_a_grid_on_another_clock_is_not_the_same_grid(tmp_path):
    policy = POLICY.replace(unit="segment", segment_seconds=1.0, epsilon=0.6)
    device, first = rig.device(tmp_path, policy=policy), asking(unit="segment")
    contract = first.spec.contract
    targets = tuple(target.replace(window=100, hop=100) for target in contract.targets)
    contract = contract.replace(rate=100.0, window=100, hop=100, targets=targets)
    other, load = first.replace(spec=first.spec.replace(contract=contract)), device.backend.load
    backend = TorchBackend("a", lambda preparation: long(load(preparation), preparation), bytes(32))
    device = replace(device, backend=backend)
    assert [answered(device, each) for each in (first, other, first)] == [True, False, True]


def long(prepared, preparation):
    """The same rows, cut into the preparation's segments."""
    first = np.arange(0, len(prepared.signal), preparation.segment)
    stretches = replace(prepared.stretches, first=first, stop=first + preparation.segment)
    return replace(prepared, stretches=stretches)


def test_a_price_that_is_not_a_number_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger_module, "epsilon", lambda *_: float("nan"))
    assert not answered(rig.device(tmp_path, policy=POLICY), asking())


def edit(script):
    def run(path):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)

    return run


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "more noise": lambda path: path.write_bytes(path.read_bytes().replace(b":10.0", b":90.0")),
    "a lost row": edit("DROP TRIGGER no_refund; DELETE FROM charges WHERE rowid = 1"),
    "a newer format": edit("PRAGMA user_version = 2"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_missing_or_damaged_ledger_stops_the_device(tmp_path, damage):
    device = rig.device(tmp_path, policy=POLICY)
    assert answered(device, asking()) and answered(device, asking())
    DAMAGE[damage](device.ledger.path)
    for _ in range(2):
        assert rig.answer(device, asking()).refusals == {"a": "ledger"}


def test_nothing_refunds_or_replaces_a_ledger(tmp_path):
    ledger = Ledger.create(tmp_path / "ledger", [EVENT.replace(steps=2)])
    for script in "DELETE FROM charges", "UPDATE charges SET event = ''":
        with pytest.raises(sqlite3.IntegrityError, match="no refunds"):
            edit(script)(ledger.path)
    with pytest.raises(FileExistsError):
        Ledger.create(ledger.path)
    assert rig.steps(ledger) == 2
