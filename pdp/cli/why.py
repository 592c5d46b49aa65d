"""pdp why"""

from typing import Annotated

from typer import Exit, Option

from pdp.cli.admin import values
from pdp.cli.bars import print_limits
from pdp.cli.findings import FINDINGS, answered
from pdp.cli.output import print_json, print_table
from pdp.cli.remote import Remote, with_remote
from pdp.cli.tags import CallerTags, tags_of
from pdp.core.errors import Invalid
from pdp.core.names import quoted
from pdp.v1 import decision_pb2 as pb
from pdp.v1.meter_pb2 import Usage
from pdp.v1.reports_pb2 import ExplainCallerRequest, ExplainCallerResponse


@with_remote
def why(
    remote: Remote,
    team: Annotated[str | None, Option(metavar="NAME", help="The caller's team. Default: the user's.")] = None,
    user: Annotated[str, Option(metavar="NAME", help="The caller's user.", show_default=False)] = "",
    model: Annotated[str, Option(metavar="NAME", help="A model or an alias.", show_default=False)] = "",
    group: Annotated[
        list[str] | None, Option(metavar="NAME", help="A group that the gateway puts the caller in. Repeatable.")
    ] = None,
    tag: CallerTags = None,
    session: Annotated[str, Option(metavar="ID", help="The agent's session.")] = "",
    provider: Annotated[str, Option(metavar="NAME", help="Who serves the model.")] = "",
    usd: Annotated[str | None, Option(metavar="DOLLARS", help="The call's estimated cost.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="The call's estimated tokens.")] = None,
    credential: Annotated[str, Option(metavar="NAME", help="The provider credential, for usage caps.")] = "",
) -> None:
    """Show what Admit would answer now, and what would lift a block. It takes nothing. Exits 1 if blocked."""
    if not (team or user):
        raise Invalid("give --team, --user or both")
    caller = pb.Caller(team=team or "", user=user, groups=group, tags=dict(tags_of(tag)), session=session)
    estimate = Usage(
        micro_usd=None if usd is None else values.micro_usd(usd, "--usd"),
        tokens=None if tokens is None else values.integer(tokens, "--tokens"),
    )
    question = ExplainCallerRequest(
        caller=caller,
        model=model,
        estimate=estimate,
        credential=credential,
        provider=provider,
        any_team=team is None,
    )
    with answered():
        found = remote.call("Explain", question)
    print_json(found) if remote.as_json else _print(found, model, chose_team=team is None)
    if not found.admission.allowed:
        raise Exit(FINDINGS)


def _print(found: ExplainCallerResponse, model: str, chose_team: bool) -> None:
    print(found.answer)
    if chose_team and (found.team or found.other_teams):
        others = ", ".join(map(quoted, found.other_teams))
        print(f"This is with --team {quoted(found.team)}." + (others and f" The user also calls in {others}."))
    print(*found.notes, *(f"Warning: {each}" for each in (*found.doubts, *found.admission.warnings)), "", sep="\n")
    _print_access(model, found.access)
    print()
    print_limits(found.limits, "No limit applies.", sources=True)
    if found.remedies:
        print("\nTo lift the block, do one of these:" if len(found.remedies) > 1 else "\nTo lift the block:")
    for remedy in found.remedies:
        for step in (remedy, *remedy.then):
            print(f"{'-' if step is remedy else '  And:'} {step.text}" + (step.command and f"\n    {step.command}"))


def _print_access(model: str, access: pb.AllowsResponse) -> None:
    if not model:
        print("Model access is not checked: give --model.")
        return
    if model != access.model:
        print(f"{model!r} stands for {access.model!r}.")
    rows = [(rule.rule, "allows" if rule.allows else "denies", rule.location) for rule in access.trace]
    print_table(["Model rule", "Answer", "From"], rows, "No modelAccess rule matches.")
