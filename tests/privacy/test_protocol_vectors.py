"""The test vectors of `docs/protocol.md`, recomputed by the code that devices run."""

import hmac
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedwear_client.core.release import clipped_sum
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation import keys, notes, shamir
from fedwear_common.protocol.secure_aggregation.enrolment import certify
from fedwear_common.protocol.secure_aggregation.masks import apply_masks, pair_masks, self_mask
from fedwear_common.protocol.secure_aggregation.roster import public_identity, sign
from fedwear_common.protocol.secure_aggregation.sealing import RoundTerms, SealedSeed, open_mask
from fedwear_common.protocol.tasks import Task

PAGE = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
STATED = {
    name: bytes.fromhex(value)
    for name, value in re.findall(r"^([a-z_]+) += ((?:[0-9a-f]+\n *)+)", PAGE, re.MULTILINE)
}


def key(byte):
    return bytes([byte]) * 32


def stream(mask):
    return apply_masks(np.zeros(2, np.uint64), [mask]).tobytes()


def computed():
    digest, request = (
        key(0xD0),
        notes.KeyRequest(nonce=key(0xE0), cohort=("a", "b", "c"), threshold=3),
    )
    adverts = {}
    for name, first in ("a", 0x10), ("b", 0x20), ("c", 0x30):
        channel, mask, seed = (key(first + offset) for offset in (1, 2, 3))
        public = keys.public_key(channel), keys.public_key(mask), keys.seed_hash(seed)
        adverts[name] = keys.sign_advert(request, name, key(first), public)
    run = keys.adverts_hash(request, adverts)
    box_key = keys.agree(key(0x11), {"b": adverts["b"].channel_key}, "box", run)["b"]
    (pair,) = pair_masks("a", key(0x12), {"b": adverts["b"].mask_key}, digest)
    survivors = keys.survivors_statement(run, digest, "abc")

    terms = RoundTerms(digest=digest, round=key(0xF0), minimum=3, dimension=2)
    signature = sign(key(0x10), terms.statement("sealed seed", "a", STATED["sealed_seed"]))
    sealed = SealedSeed(sealed=STATED["sealed_seed"], signature=signature)
    assert sealed.verify(terms, "a", public_identity(key(0x10)))
    opened = open_mask(terms, "a", sealed, X25519PrivateKey.from_private_bytes(key(0x50)))

    noise = Noise(unit="subject", trust="distributed", multiplier=2, clip=1)
    mechanism = Mechanism(2, 19, noise)
    parts = [mechanism.draw(part, key(0x60)) for part in mechanism.parts]
    return {
        "statement": keys.statement("seed hash", b""),
        "seed_hash": adverts["a"].seed_hash,
        "advert_signature": adverts["a"].signature,
        "adverts_hash": run,
        "box_key": box_key,
        "box": STATED["box"],
        "box_content": keys.unseal(box_key, "a", STATED["box"]),
        "pair_mask": stream(pair),
        "self_mask": stream(self_mask(key(0x13), digest, added=True)),
        "survivors_signature": sign(key(0x10), survivors),
        "shared_secret": shamir.combine({0: b"\x01\x02", 2: b"\x03\x04", 3: b"\xaa\xbb"}),
        "certificate": certify(key(0x40), "a", public_identity(key(0x10))).signature,
        "sealed_seed": STATED["sealed_seed"],
        "seed_signature": signature,
        "helper_mask": stream(opened),
        "clipped": clipped_sum(iter([[np.array([[3.0, -4.0]])]]), mechanism).tobytes(),
        "noise_parts": np.concatenate(parts).tobytes(),
        "request": Request(notes={"a": b""}, contributors=("a",), instruction=b"\x01").pack(),
    }


def test_the_code_gives_the_stated_vectors():
    assert {k: v.hex() for k, v in computed().items()} == {k: v.hex() for k, v in STATED.items()}


def test_a_derived_key_is_plain_hkdf_of_the_stated_bytes():
    extracted = hmac.digest(bytes(32), key(0x13), "sha256")
    assert hmac.digest(extracted, STATED["statement"] + b"\x01", "sha256") == STATED["seed_hash"]


def test_the_page_names_every_field_on_the_wire():
    records = Instruction, Noise, Request, Response, notes.ServerNote, notes.DeviceNote
    fields = {name for record in records for name in record.model_fields}
    fields |= {task.model_fields["kind"].default for task in get_args(get_args(Task)[0])}
    assert {name for name in fields if f"`{name}`" not in PAGE} == set()


def test_a_devices_core_prices_a_sampled_release_without_torch_pyarrow_or_flower():
    script = """
import sys
import fedwear_client.core.device
from fedwear_client.core.policy import Policy
from fedwear_common.privacy.accounting import epsilon
from fedwear_common.privacy.mechanism import Mechanism, Noise
noise = Noise(unit="segment", trust="local", multiplier=1, clip=1, sample_rate=0.01)
event = Mechanism(1, 3, noise).event("", 9, 8).replace(steps=300)
print(epsilon([event], Policy(unit="segment").guarantee))
assert not {"flwr", "opacus", "pandas", "pyarrow", "torch"} & sys.modules.keys()
"""
    assert 1.06 < float(subprocess.check_output([sys.executable, "-c", script])) < 1.08
