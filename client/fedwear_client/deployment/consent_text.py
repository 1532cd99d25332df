"""What an owner is asked to agree to, in plain words."""

from collections.abc import Iterator

from fedwear_client.core.policy import Policy
from fedwear_common.protocol.identities import Invitation


def policy_terms(policy: Policy) -> Iterator[str]:
    yield "Your recordings stay on this device. It sends numbers computed from them."
    yield f"Studies may use these sensors: {', '.join(policy.sensors)}."
    if policy.plugins:
        yield f"Studies may run the code of these installed plug-ins: {', '.join(policy.plugins)}."
    if policy.require_masks:
        yield (
            "Its numbers are masked, so that the server sees only their "
            f"sum with those of others, in a group of at least {policy.smallest_cohort} devices."
        )
    else:
        yield "WARNING: the server may ask for this device's numbers without masks."
    if policy.private:
        yield from _privacy_terms(policy)
    else:
        yield (
            "WARNING: it joins studies without differential privacy. Nothing then limits what "
            "the sums or the model reveal about you."
        )
    if policy.share_score:
        yield (
            "WARNING: the server may ask how well a model does on you, at most "
            f"{policy.most_scores} times in all. The answers are exact, bear this device's name, "
            "and show how much of each class you labelled. The server chooses the models, so "
            "it could use them to learn other things about you. No privacy limit covers this, "
            "so a device either shares scores or trains under a limit, never both."
        )
    else:
        yield "How well a model does on you stays here. It may count towards a group's mean."
    yield (
        "The server learns this device's name and network address, when it takes part, how long "
        "it takes to answer, this policy, and what is left of its limits. It may learn which "
        "sensors you have, and when and for how long you recorded."
    )
    yield "You can withdraw at any time. What has been sent by then cannot be taken back."


def _privacy_terms(policy: Policy) -> Iterator[str]:
    yield (
        "It joins only studies with differential privacy, which add noise. All of them together "
        f"may spend epsilon {policy.epsilon:g} (delta {policy.delta:g}); lower is more private."
    )
    if policy.unit == "subject":
        yield "That limit covers all your signals and labels, taken together."
    else:
        yield (
            f"WARNING: that limit covers any one {policy.segment_seconds:g}-second segment, not "
            "you as a whole. Lasting traits, such as how you walk, may still show."
        )
    if policy.trust == "local":
        yield "This device adds all the noise itself, so the limit holds against any server."
    else:
        yield (
            "Devices share the noise. The limit holds if the server enrols only real devices, "
            f"and has at most {policy.colluders} of them on its side."
        )


def invitation_terms(before: Invitation | None, after: Invitation) -> Iterator[str]:
    """Yields what is new in an invitation, for an owner who has agreed to the one `before`."""
    old = before or Invitation(address=after.address)
    if before is None or (old.address, old.authority) != (after.address, after.authority):
        yield f"It connects to {'another' if before else 'the'} server at {after.address}."
    if after.enrolment_key not in (None, old.enrolment_key):
        yield (
            "It trusts the server's operator to enrol only real devices of other people. They may "
            "join and leave without your approval."
        )
    if after.helper_key not in (None, old.helper_key):
        yield (
            f"It may also hide its numbers with a helper at {after.helper_address}, which another "
            "operator runs. They stay hidden unless the two operators work together."
        )
    if added := [name for name, key in after.roster.items() if old.roster.get(name) != key]:
        yield f"It trusts that these are real devices, each of another person: {', '.join(added)}."
    if after.roster and (removed := [name for name in old.roster if name not in after.roster]):
        yield f"These no longer take part: {', '.join(removed)}."
