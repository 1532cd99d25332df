"""The device's side of secure aggregation among peers.

A key set passes through five steps: advertise, deal, mask, confirm, unmask. Every note moves a key
set on by one step or destroys it, so no step runs twice and nothing outlives an abort.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import Field

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation import keys, shamir
from fedwear_common.protocol.secure_aggregation.masks import (
    Vector,
    apply_masks,
    pair_masks,
    self_mask,
)
from fedwear_common.protocol.secure_aggregation.notes import (
    KEY_BYTES,
    Advert,
    DeviceNote,
    KeyRequest,
    ServerNote,
)
from fedwear_common.protocol.secure_aggregation.roster import (
    Roster,
    check_cohort,
    is_signed,
    public_identity,
    quorum,
    sign,
    threshold,
)
from fedwear_common.record import Record

RemovableNoise = Sequence[tuple[int, bytes]]
"""Each seed of noise in a vector, after the number of survivors from which it may be revealed."""


class _Advertised(Record):
    request: KeyRequest
    advert: Advert
    # Never shared, so that a recovered mask secret opens no box.
    channel_secret: bytes = Field(repr=False)
    mask_secret: bytes = Field(repr=False)
    seed: bytes = Field(repr=False)


class _Dealt(Record):
    cohort: tuple[str, ...]
    threshold: int
    adverts_hash: bytes
    mask_keys: dict[str, bytes]
    box_keys: dict[str, bytes] = Field(repr=False)
    mask_secret: bytes = Field(repr=False)
    seed: bytes = Field(repr=False)
    own_shares: bytes = Field(repr=False)


class _Masked(Record):
    adverts_hash: bytes
    digest: bytes
    minimum: int
    shares: dict[str, bytes] = Field(repr=False)
    removable: tuple[tuple[int, bytes], ...] = Field(repr=False)


class _Confirmed(Record):
    """Only the secrets that the signed survivor list allows to be revealed are kept."""

    survivors: tuple[str, ...]
    statement: bytes
    minimum: int
    shares: bytes = Field(repr=False)
    noise_seeds: tuple[bytes, ...] = Field(repr=False)


class _State(Record):
    advertised: _Advertised | None = None
    dealt: _Dealt | None = None
    masked: _Masked | None = None
    confirmed: _Confirmed | None = None


class Masker:
    """Holds one subject's key sets. For a message, call `accept`, perhaps `take_mask`, `reply`."""

    def __init__(self, subject: str, identity: bytes, roster: Roster, state: bytes = b"") -> None:
        self._subject, self._identity, self._roster = subject, identity, roster
        self._state: dict[str, Any] = {}
        self._reply: dict[str, Any] = {}
        self._opened: tuple[_Dealt, dict[str, bytes]] | None = None  # Lasts for one message.
        # An unreadable state counts as a restart: the error's text would quote the secrets.
        with suppress(ValueError):
            self._state = dict(_State.unpack(state))

    @property
    def state(self) -> bytes:
        """The secrets for the next message. Keep only the newest, and in memory only."""
        return _State(**self._state).pack()

    def accept(self, packed: bytes) -> None:
        """Takes the steps that the server's note asks for. A refusal leaves no keys behind."""
        before = self._state
        self._state, self._reply, self._opened = {}, {}, None
        try:
            note = ServerNote.unpack(packed)
        except ValueError:
            raise Refusal("protocol", "the note is malformed") from None
        state: dict[str, Any] = {}
        reply: dict[str, Any] = {}
        opened = None
        if note.key_request is not None:
            state["advertised"] = self._advertise(note.key_request)
            reply["advert"] = state["advertised"].advert
        if note.adverts is not None:
            state["dealt"], reply["boxes"] = self._deal(before.get("advertised"), note.adverts)
        if note.boxes is not None:
            opened = self._open(before.get("dealt"), note.boxes)
        if note.survivors is not None:
            state["confirmed"], reply["signature"] = self._confirm(
                before.get("masked"), note.survivors
            )
        if note.signatures is not None:
            confirmed = self._check_signatures(before.get("confirmed"), note.signatures)
            reply |= {"shares": confirmed.shares, "noise_seeds": confirmed.noise_seeds}
        self._state, self._reply, self._opened = state, reply, opened

    def take_mask(
        self,
        cohort: Sequence[str],
        digest: bytes,
        minimum: int = 0,
        removable: RemovableNoise = (),
        colluders: int = 0,
    ) -> Callable[[Vector], Vector]:
        """Uses up the key set made for this cohort, and returns a function that masks one vector.

        Args:
            cohort: The subjects that the instruction names.
            digest: The instruction's hash. Masks cancel only among devices with the same one.
            minimum: The fewest survivors for which this device unmasks. It is never less than the
                key set's threshold.
            removable: The noise that the server may take out again if enough devices survive.
            colluders: How many peers may sign twice. The key set's threshold must allow for them.
        """
        opened, self._opened = self._opened, None
        check_cohort(cohort, self._roster)
        if opened is None or sorted(opened[0].cohort) != sorted(cohort):
            raise Refusal("no_keys", "no unused key set was made for this cohort")
        dealt, shares = opened
        if dealt.threshold < quorum(len(cohort), colluders):
            raise Refusal("protocol", f"the keys' threshold is too low for {colluders} colluders")
        minimum = max(minimum, dealt.threshold)
        self._check_quorum(shares, among=shares, needed=minimum)
        masked = _Masked(
            adverts_hash=dealt.adverts_hash,
            digest=digest,
            minimum=minimum,
            shares=shares,
            removable=tuple(removable),
        )
        if len(shares) == minimum:  # Only one survivor list could be signed, so it is signed now.
            self._state["confirmed"], self._reply["signature"] = self._confirm(masked, [*shares])
        else:
            self._state["masked"] = masked
        peers = {peer: key for peer, key in dealt.mask_keys.items() if peer in shares}
        masks = pair_masks(self._subject, dealt.mask_secret, peers, digest)
        unused = [[*masks, self_mask(dealt.seed, digest, added=True)]]

        def mask(vector: Vector) -> Vector:
            if not unused:
                raise Refusal("no_keys", "a key set masks one vector")
            return apply_masks(vector, unused.pop())

        return mask

    def reply(self) -> bytes:
        """Returns the packed note for the server."""
        return DeviceNote(**self._reply).pack()

    def _advertise(self, request: KeyRequest) -> _Advertised:
        check_cohort(request.cohort, self._roster)
        if self._subject not in request.cohort:
            raise Refusal("protocol", "the key request leaves this device out")
        if not threshold(len(request.cohort)) <= request.threshold <= len(request.cohort):
            raise Refusal("protocol", "the threshold must lie above two thirds of the cohort")
        if self._roster[self._subject] != public_identity(self._identity):
            raise Refusal("unknown_peer", "the roster holds another key for this device")
        channel_secret = os.urandom(KEY_BYTES)
        mask_secret, seed = shamir.random_secret(KEY_BYTES), shamir.random_secret(KEY_BYTES)
        public = keys.public_key(channel_secret), keys.public_key(mask_secret), keys.seed_hash(seed)
        return _Advertised(
            request=request,
            advert=keys.sign_advert(request, self._subject, self._identity, public),
            channel_secret=channel_secret,
            mask_secret=mask_secret,
            seed=seed,
        )

    def _deal(
        self, own: _Advertised | None, adverts: Mapping[str, Advert]
    ) -> tuple[_Dealt, dict[str, bytes]]:
        """Seals shares under keys that only a peer with the very same advert list can derive."""
        if own is None or adverts.get(self._subject, own.advert) != own.advert:
            raise Refusal("no_keys", "the advertised key set is gone")
        cohort, needed = own.request.cohort, own.request.threshold
        self._check_quorum(adverts, among=cohort, needed=needed)
        if len(keys.sound_adverts(own.request, adverts, self._roster)) < len(adverts):
            raise Refusal("unknown_peer", "an advert is not what its subject made for this round")
        adverts_hash = keys.adverts_hash(own.request, adverts)
        peers = {peer: advert for peer, advert in adverts.items() if peer != self._subject}
        channel_keys = {peer: advert.channel_key for peer, advert in peers.items()}
        box_keys = keys.agree(own.channel_secret, channel_keys, "box", adverts_hash)
        pieces = shamir.split(own.mask_secret + own.seed, len(cohort), needed)
        shares = dict(zip(cohort, pieces, strict=True))
        dealt = _Dealt(
            cohort=cohort,
            threshold=needed,
            adverts_hash=adverts_hash,
            mask_keys={peer: advert.mask_key for peer, advert in peers.items()},
            box_keys=box_keys,
            mask_secret=own.mask_secret,
            seed=own.seed,
            own_shares=shares[self._subject],
        )
        return dealt, {p: keys.seal(key, self._subject, shares[p]) for p, key in box_keys.items()}

    def _open(
        self, own: _Dealt | None, boxes: Mapping[str, bytes]
    ) -> tuple[_Dealt, dict[str, bytes]]:
        """Opens the peers' boxes. One that opens shows that its sender dealt in this very run."""
        if own is None:
            raise Refusal("no_keys", "no shares were dealt for this round")
        me = self._subject
        self._check_quorum([me, *boxes], {me, *own.box_keys}, own.threshold)
        shares = {peer: keys.unseal(own.box_keys[peer], peer, box) for peer, box in boxes.items()}
        return own, {me: own.own_shares, **shares}

    def _confirm(self, own: _Masked | None, survivors: Sequence[str]) -> tuple[_Confirmed, bytes]:
        """Signs the survivor list, and keeps one kind of share for each dealer, never both.

        That is a share of a survivor's seed, or of a dropout's mask secret.
        """
        if own is None:
            raise Refusal("no_keys", "no masked vector awaits a survivor list")
        self._check_quorum(survivors, among=own.shares, needed=own.minimum)
        survived = set(survivors)
        confirmed = _Confirmed(
            survivors=tuple(survivors),
            statement=keys.survivors_statement(own.adverts_hash, own.digest, survivors),
            minimum=own.minimum,
            shares=b"".join(
                shares[KEY_BYTES:] if dealer in survived else shares[:KEY_BYTES]
                for dealer, shares in sorted(own.shares.items())
            ),
            noise_seeds=tuple(seed for needed, seed in own.removable if len(survived) >= needed),
        )
        return confirmed, sign(self._identity, confirmed.statement)

    def _check_signatures(
        self, own: _Confirmed | None, signatures: Mapping[str, bytes]
    ) -> _Confirmed:
        """Refuses unless enough survivors signed the same list as this device did."""
        if own is None:
            raise Refusal("no_keys", "no survivor list was signed")
        self._check_quorum({self._subject, *signatures}, own.survivors, own.minimum)
        for signer, signature in signatures.items():
            if not is_signed(self._roster[signer], own.statement, signature):
                raise Refusal("protocol", f"{signer!r} did not sign this survivor list")
        return own

    def _check_quorum(self, subjects: Collection[str], among: Collection[str], needed: int) -> None:
        """Refuses unless these are enough of the previous step's subjects, this one included."""
        distinct = set(subjects)
        if not distinct.issubset(among):
            raise Refusal("unknown_peer", "the note names a subject that is not in this round")
        if len(distinct) < len(subjects) or self._subject not in distinct:
            raise Refusal("protocol", "the note repeats a subject or leaves this device out")
        if len(distinct) < needed:
            raise Refusal("small_cohort", f"{len(distinct)} subjects remain, of {needed} needed")
