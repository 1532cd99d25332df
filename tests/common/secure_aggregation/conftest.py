"""Devices in one process, rebuilt from their state for every message."""

import hashlib

import numpy as np
import pytest

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation.coordinator import Coordinator, ExchangeResult
from fedwear_common.protocol.secure_aggregation.masker import Masker
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity


class Fleet:
    """Faults are keyed by (exchange, subject), counting exchanges from 0.

    "silent" never gets the note, "lost" acts on it but is not heard, "restart" forgets its state
    first, and a function rewrites the reply.
    """

    digest = hashlib.sha256(b"instruction").digest()
    minimum = 0

    def __init__(self, size, length=5):
        self.subjects = [f"s{index}" for index in range(size)]
        self.identities = {subject: new_identity() for subject in self.subjects}
        self.roster = {subject: public_identity(key) for subject, key in self.identities.items()}
        self.coordinator = Coordinator(self.roster)
        self.length, self.random = length, np.random.default_rng(0)
        self.states, self.faults, self.digests = {}, {}, {}
        self.sent, self.heard, self.refusals = [], [], []
        self.plain, self.masked = {}, {}

    def masker(self, subject):
        return Masker(subject, self.identities[subject], self.roster, self.states.get(subject, b""))

    def collect(self, cohort=None, upcoming=()):
        self.cohort = self.subjects if cohort is None else cohort
        self.plain, self.masked = {}, {}
        summed = self.coordinator.collect(
            self.cohort, self.digest, self.exchange, upcoming, self.minimum
        )
        return summed.total, summed.survivors

    def plain_sum(self, subjects):
        columns = zip(*(self.plain[subject].tolist() for subject in subjects), strict=True)
        return [sum(column) % 2**64 for column in columns]

    def exchange(self, notes, contributors):
        index, answers = len(self.sent), ExchangeResult({}, None)
        self.sent.append(dict(notes))
        for subject, note in notes.items():
            fault = self.faults.get((index, subject))
            if fault == "restart":
                self.states.pop(subject, None)
            reply = None if fault == "silent" else self._answer(subject, note, contributors)
            if reply is None or fault == "lost":
                continue
            answers.notes[subject] = fault(reply) if callable(fault) else reply
            if subject in contributors:
                answers.total = self.masked[subject] + (
                    0 if answers.total is None else answers.total
                )
        self.heard.append(answers.notes)
        return answers

    def _answer(self, subject, note, contributors):
        masker = self.masker(subject)
        try:
            masker.accept(note)
            if subject in contributors:
                digest = self.digests.get(subject, self.digest)
                mask = masker.take_mask(self.cohort, digest, self.minimum)
                self.plain[subject] = self.random.integers(2**64, size=self.length, dtype=np.uint64)
                self.masked[subject] = mask(self.plain[subject])
            return masker.reply()
        except Refusal as refusal:
            self.refusals.append((subject, refusal.code))
            return None
        finally:
            self.states[subject] = masker.state


@pytest.fixture(scope="session")
def make_fleet():
    return Fleet
