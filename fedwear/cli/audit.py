"""`fedwear audit`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Exit, Option

from fedwear.cli import options
from fedwear.cli.output import Json, print_result

if TYPE_CHECKING:
    from fedwear_simulation.audit.trial import AuditResult


def audit(
    context: Context,
    epsilon: Annotated[float, Option(help="The budget of the audited run.")] = 1.0,
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    trust: options.TrustOption = None,
    method: Annotated[
        Literal["components", "sgd"],
        Option(help="Attack the default private heads, or plain DP-SGD."),
    ] = "components",
    control: Annotated[
        bool, Option("--control", help="Leave out the noise, to see the audit catch it.")
    ] = False,
    json: Json = False,
) -> None:
    """Attack a private run on canaries. Exit 1 if it leaks more than its epsilon allows."""
    from fedwear_server.reports.terminal import TerminalProgress
    from fedwear_simulation.audit import trial

    with TerminalProgress() as progress:
        verdict = trial.audit(
            options.chosen(context), method=method, control=control, progress=progress
        )
    print_result(verdict, _in_words, json=json)
    raise Exit(int(verdict.refuted))


def _in_words(verdict: "AuditResult") -> str:
    if verdict.refuted:
        meaning = "FLAGGED: the run leaked more than it claims."
        if verdict.control:
            meaning += " A control has next to no noise, so this is as it should be."
    elif verdict.ceiling <= verdict.claimed:
        meaning = "Inconclusive: these canaries cannot refute so large a claim. Try --epsilon 1."
    else:
        meaning = "The lower bound is under the claim. An audit can refute a claim, not prove it."
    return (
        f"Unit {verdict.unit}, {verdict.trust} trust, delta {verdict.delta:g}, "
        f"method {verdict.method}\n"
        f"Claimed epsilon  {verdict.claimed:.2f}\n"
        f"Lower bound      {verdict.lower_bound:.2f}  ({verdict.confidence:.0%} confidence; "
        f"perfect guesses would show {verdict.ceiling:.2f})\n"
        f"Right guesses    {verdict.right} of {verdict.guesses} ({verdict.canaries} canaries)\n"
        f"{meaning}"
    )
