"""What `fedwear server status` and the status page show."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil
from typing import Self

from jinja2 import Environment

from fedwear_common.names import natural
from fedwear_common.privacy.accounting import epsilon
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.deployment.listing import described, listed
from fedwear_server.deployment.status import StudyStatus, current_status

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="10">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>fedwear server</title>
<style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
th, td { text-align: left; vertical-align: top; padding: .2rem 1.5rem .2rem 0 }
</style>
<h1>Study</h1>
<table>{% for label, text in study.items() %}
<tr><th scope="row">{{ label }}<td>{{ text }}{% else %}<tr><td>None has run yet.{% endfor %}
</table>
<h2>Devices</h2>
<table><tr><th>Name<th>State{% for name, state in devices.items() %}
<tr><td>{{ name }}<td>{{ state }}{% endfor %}
</table></html>
"""


@dataclass(frozen=True)
class Overview:
    """The state of each device by its name, and facts about the last study by their labels."""

    devices: dict[str, str]
    study: dict[str, str]

    @classmethod
    def of(cls, server: ServerFolder) -> Self:
        """Raises `Unreachable` if the server is not up."""
        register, status = server.register(), current_status(server)
        with closing(server.control()) as control:
            online = control.sessions()
        invited = (link for link in register.links.values() if link.expires > datetime.now(UTC))
        devices = dict.fromkeys(register.withdrawn, "withdrawn")
        devices |= {link.name: "invited" for link in invited}
        for name, card in register.devices.items():
            devices[name] = "connected" if card.node_key in online else "away"
        ordered = {name: devices[name] for name in sorted(devices, key=natural)}
        return cls(ordered, _facts(status) if status else {})

    def text(self) -> str:
        lines = [f"{name}\t{state}" for name, state in self.devices.items()]
        return "\n".join([*lines, *(f"{label}: {text}" for label, text in self.study.items())])

    def html(self) -> str:
        return Environment(autoescape=True).from_string(_PAGE).render(vars(self))


def _facts(status: StudyStatus) -> dict[str, str]:
    facts = {"Run": status.run, "State": f"{status.state}. {status.reason}".strip()}
    if status.state == "running":
        facts["Round"] = (
            f"{min(status.rounds_done + 1, status.rounds)} of {status.rounds} ({status.stage})"
        )
    if status.needed:
        count = f"{len(status.answered)}, of the {status.needed} that the round needs"
        label = "Ready" if status.together else "Answered"
        facts[label] = f"{count}: {listed(status.answered)}" if status.answered else count
        facts["Awaited"] = described(status.awaited) or "nobody"
    if status.guarantee and status.budget:
        spent = ceil(100 * epsilon(status.events, status.guarantee)) / 100
        facts["Spent"] = f"epsilon {spent:g} of {status.budget:g}, in the rounds that have closed"
    if status.state == "running":
        unknown = "unknown until a round has closed"
        facts["Should end"] = f"{status.ends:%Y-%m-%d %H:%M} UTC" if status.ends else unknown
    if status.state == "finished" and status.undelivered:
        facts["Still to get the model"] = listed(status.undelivered)
    if status.state == "finished" and status.unscored:
        facts["Still to be scored"] = listed(status.unscored)
    return facts
