"""pdp why"""

from typing import Annotated

from typer import Exit, Option

from pdp.cli.admin import values
from pdp.cli.bars import print_limits
from pdp.cli.findings import FINDINGS, answered
from pdp.cli.output import print_json, print_table
from pdp.cli.remote import Remote, with_remote
from pdp.core.errors import Invalid
from pdp.core.models import ANY_MODEL
from pdp.engine.why import explained
from pdp.v1 import decision_pb2 as pb
from pdp.v1.meter_pb2 import StandingRequest, Usage


@with_remote
def why(
    remote: Remote,
    team: Annotated[str, Option(metavar="NAME", help="The caller's team.", show_default=False)] = "",
    user: Annotated[str, Option(metavar="NAME", help="The caller's user.", show_default=False)] = "",
    model: Annotated[str, Option(metavar="NAME", help="A model or an alias.", show_default=False)] = "",
    group: Annotated[
        list[str] | None, Option(metavar="NAME", help="A group that the gateway puts the caller in. Repeatable.")
    ] = None,
    usd: Annotated[str | None, Option(metavar="DOLLARS", help="The call's estimated cost.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="The call's estimated tokens.")] = None,
    credential: Annotated[str, Option(metavar="NAME", help="The provider credential, for usage caps.")] = "",
) -> None:
    """Show what Admit would answer now, and what would lift a block. It takes nothing. Exits 1 if blocked."""
    if not (team or user):
        raise Invalid("give --team, --user or both")
    caller = pb.Caller(team=team, user=user, groups=group)
    estimate = Usage(
        micro_usd=None if usd is None else values.micro_usd(usd, "--usd"),
        tokens=None if tokens is None else values.integer(tokens, "--tokens"),
    )
    question = StandingRequest(caller=caller, model=model, estimate=estimate, credential=credential)
    with answered():
        standing = remote.call("Standing", question)
        access = remote.call("Allows", pb.AllowsRequest(caller=caller, model=model or ANY_MODEL, explain=True))
    found = explained(question, standing, access)
    if remote.as_json:
        print_json(found)
    else:
        print(found.answer, *(f"Warning: {warning}" for warning in found.admission.warnings), "", sep="\n")
        _print_access(model, access)
        print()
        print_limits(found.limits, "No limit applies.", sources=True)
        if found.remedies:
            print("\nTo lift the block:")
        for remedy in found.remedies:
            print(f"- {remedy.text}" + (remedy.command and f"\n    {remedy.command}"))
    if not found.admission.allowed:
        raise Exit(FINDINGS)


def _print_access(model: str, access: pb.AllowsResponse) -> None:
    if not model:
        print("Model access is not checked: give --model.")
        return
    if model != access.model:
        print(f"{model!r} stands for {access.model!r}.")
    rows = [(rule.rule, "allows" if rule.allows else "denies", rule.location) for rule in access.trace]
    print_table(["Model rule", "Answer", "From"], rows, "No modelAccess rule matches.")
