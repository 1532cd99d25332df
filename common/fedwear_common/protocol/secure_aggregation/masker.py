"""The device's side of the secure sum.

A key set passes through four steps: advertise, deal, mask, unmask. Every note moves a key set on
by one step or destroys it, so no step runs twice and nothing outlives an abort.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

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
    Invitation,
    Reply,
    Request,
)
from fedwear_common.protocol.secure_aggregation.roster import (
    Roster,
    check_cohort,
    public_identity,
    threshold,
)
from fedwear_common.record import Record


class _Advertised(Record):
    invitation: Invitation
    advert: Advert
    # Never shared, so that a recovered mask secret opens no box.
    channel_secret: bytes = Field(repr=False)
    mask_secret: bytes = Field(repr=False)
    seed: bytes = Field(repr=False)


class _Dealt(Record):
    cohort: tuple[str, ...]
    mask_keys: dict[str, bytes]
    box_keys: dict[str, bytes] = Field(repr=False)
    mask_secret: bytes = Field(repr=False)
    seed: bytes = Field(repr=False)
    own_shares: bytes = Field(repr=False)


class _Held(Record):
    """For each dealer, a share of its mask secret and then one of its seed."""

    cohort: tuple[str, ...]
    shares: dict[str, bytes] = Field(repr=False)


class _State(Record):
    advertised: _Advertised | None = None
    dealt: _Dealt | None = None
    held: _Held | None = None


class Masker:
    """One subject's key sets. For each message: `accept`, perhaps `take_mask`, then `reply`."""

    def __init__(self, subject: str, identity: bytes, roster: Roster, state: bytes = b"") -> None:
        self._subject, self._identity, self._roster = subject, identity, roster
        self._state, self._reply = _State(), Reply()
        self._ready: tuple[_Dealt, _Held] | None = None  # Lasts for one message.
        # An unreadable state counts as a restart: the error's text would quote the secrets.
        with suppress(ValueError):
            self._state = _State.unpack(state)

    @property
    def state(self) -> bytes:
        """Secrets for the next message. Keep only the newest, refusal or not, in memory only."""
        return self._state.pack()

    def accept(self, note: bytes) -> None:
        """Takes the steps that the server's note asks for. A refusal leaves no keys behind."""
        before = self._state
        self._state, self._reply, self._ready = _State(), Reply(), None
        try:
            request = Request.unpack(note)
        except ValueError:
            raise Refusal("protocol", "the note is malformed") from None
        state, reply, ready = _State(), Reply(), None
        if request.invitation is not None:
            advertised = self._advertise(request.invitation)
            state, reply = (
                state.replace(advertised=advertised),
                reply.replace(advert=advertised.advert),
            )
        if request.adverts is not None:
            dealt, boxes = self._deal(before.advertised, request.adverts)
            state, reply = state.replace(dealt=dealt), reply.replace(boxes=boxes)
        if request.boxes is not None:
            ready = self._open(before.dealt, request.boxes)
        if request.survivors is not None:
            reply = reply.replace(shares=self._unmask(before.held, request.survivors))
        self._state, self._reply, self._ready = state, reply, ready

    def take_mask(self, cohort: Sequence[str], digest: bytes) -> Callable[[Vector], Vector]:
        """Uses up the key set made for this cohort, and returns a function that masks one vector.

        `digest` is the hash of the instruction: masks cancel only among devices with the same.
        """
        ready, self._ready = self._ready, None
        check_cohort(cohort, self._roster)
        if ready is None or sorted(ready[0].cohort) != sorted(cohort):
            raise Refusal("no_keys", "no unused key set was made for this cohort")
        dealt, held = ready
        self._state = self._state.replace(held=held)
        peers = {peer: key for peer, key in dealt.mask_keys.items() if peer in held.shares}
        masks = pair_masks(self._subject, dealt.mask_secret, peers, digest)
        unused = [[*masks, self_mask(dealt.seed, digest, added=True)]]

        def mask(vector: Vector) -> Vector:
            if not unused:
                raise Refusal("no_keys", "a key set masks one vector")
            return apply_masks(vector, unused.pop())

        return mask

    def reply(self) -> bytes:
        return self._reply.pack()

    def _advertise(self, invitation: Invitation) -> _Advertised:
        check_cohort(invitation.cohort, self._roster)
        if self._subject not in invitation.cohort:
            raise Refusal("protocol", "the invitation leaves this device out")
        if self._roster[self._subject] != public_identity(self._identity):
            raise Refusal("unknown_peer", "the roster holds another key for this device")
        channel_secret = os.urandom(KEY_BYTES)
        mask_secret, seed = shamir.random_secret(KEY_BYTES), shamir.random_secret(KEY_BYTES)
        public = keys.public_key(channel_secret), keys.public_key(mask_secret), keys.seed_hash(seed)
        return _Advertised(
            invitation=invitation,
            advert=keys.sign_advert(invitation, self._subject, self._identity, public),
            channel_secret=channel_secret,
            mask_secret=mask_secret,
            seed=seed,
        )

    def _deal(
        self, own: _Advertised | None, adverts: Mapping[str, Advert]
    ) -> tuple[_Dealt, dict[str, bytes]]:
        if own is None or adverts.get(self._subject, own.advert) != own.advert:
            raise Refusal("no_keys", "the advertised key set is gone")
        cohort = own.invitation.cohort
        self._check_quorum(adverts, among=cohort, cohort=cohort)
        if len(keys.sound_adverts(own.invitation, adverts, self._roster)) < len(adverts):
            raise Refusal("unknown_peer", "an advert is not what its subject made for this round")
        peers = {peer: advert for peer, advert in adverts.items() if peer != self._subject}
        channel_keys = {peer: advert.channel_key for peer, advert in peers.items()}
        box_keys = keys.agree(own.channel_secret, channel_keys, "box", own.invitation.nonce)
        pieces = shamir.split(own.mask_secret + own.seed, len(cohort), threshold(len(cohort)))
        shares = dict(zip(cohort, pieces, strict=True))
        dealt = _Dealt(
            cohort=cohort,
            mask_keys={peer: advert.mask_key for peer, advert in peers.items()},
            box_keys=box_keys,
            mask_secret=own.mask_secret,
            seed=own.seed,
            own_shares=shares[self._subject],
        )
        return dealt, {p: keys.seal(key, self._subject, shares[p]) for p, key in box_keys.items()}

    def _open(self, own: _Dealt | None, boxes: Mapping[str, bytes]) -> tuple[_Dealt, _Held]:
        """A box that opens also shows that its sender is live: a replayed advert yields none."""
        if own is None:
            raise Refusal("no_keys", "no shares were dealt for this round")
        me = self._subject
        self._check_quorum([me, *boxes], among=[me, *own.box_keys], cohort=own.cohort)
        shares = {peer: keys.unseal(own.box_keys[peer], peer, box) for peer, box in boxes.items()}
        return own, _Held(cohort=own.cohort, shares={me: own.own_shares, **shares})

    def _unmask(self, held: _Held | None, survivors: Sequence[str]) -> bytes:
        """A share of each survivor's seed and of each other dealer's mask secret: never both."""
        if held is None:
            raise Refusal("no_keys", "no masked vector awaits unmasking")
        self._check_quorum(survivors, among=held.shares, cohort=held.cohort)
        survived = set(survivors)
        return b"".join(
            shares[KEY_BYTES:] if dealer in survived else shares[:KEY_BYTES]
            for dealer, shares in sorted(held.shares.items())
        )

    def _check_quorum(
        self, subjects: Collection[str], among: Collection[str], cohort: Sequence[str]
    ) -> None:
        """Each step goes on with a threshold of the previous step's subjects, this one included."""
        distinct = set(subjects)
        if not distinct.issubset(among):
            raise Refusal("unknown_peer", "the note names a subject that is not in this round")
        if len(distinct) < len(subjects) or self._subject not in distinct:
            raise Refusal("protocol", "the note repeats a subject or leaves this device out")
        if len(distinct) < threshold(len(cohort)):
            raise Refusal("small_cohort", f"only {len(distinct)} of {len(cohort)} subjects remain")
