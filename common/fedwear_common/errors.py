"""The failures that users and peers see."""

from typing import Literal

RefusalCode = Literal[
    "budget",
    "policy",
    "unmasked",
    "small_cohort",
    "unknown_peer",
    "protocol",
    "no_keys",
    "ledger",
    "not_finite",
    "bad_data",
    "failed",
    "version",
    "sensor",
]


class InputError(Exception):
    """Bad input. The message names the file, the cause and the remedy. Commands exit with 2."""


class StudyError(Exception):
    """A study that cannot go on. The message says why. Commands exit with 1."""


class Refusal(Exception):
    """A device declines a message. Only the fixed code leaves it; the detail is for its log."""

    def __init__(self, code: RefusalCode, detail: str) -> None:
        super().__init__(detail)
        self.code: RefusalCode = code
