"""The form of `pdp why`."""

from collections.abc import Callable
from operator import attrgetter

from flask import request

from pdp.console import links
from pdp.console.limits import Limit
from pdp.console.pages import Page
from pdp.console.source import Source
from pdp.core.errors import Invalid
from pdp.core.rules import INT64_MAX
from pdp.policy import fields
from pdp.v1.decision_pb2 import Caller
from pdp.v1.meter_pb2 import Usage


def why(source: Source) -> Page:
    team, user, model, credential = (
        links.name_argument(key) or "" for key in ("team", "user", "model", "credential")
    )
    groups = filter(None, map(str.strip, request.args.get("groups", "").split(",")))
    estimate = Usage(
        micro_usd=_amount("usd", "the estimated cost", fields.micro_usd),
        tokens=_amount("tokens", "the estimated tokens", fields.whole_number),
    )
    caller = Caller(team=team, user=user, groups=groups)
    explanation = source.explain(caller, model, estimate, credential) if team or user else None
    limits = [Limit(budget, source) for budget in explanation.limits] if explanation else []
    values = {
        "team": team,
        "user": user,
        "model": model,
        "explanation": explanation,
        "limits": sorted(limits, key=attrgetter("urgency")),
    }
    return Page("why.html", [], values)


def _amount(key: str, what: str, read: Callable[[str], int]) -> int | None:
    if not (text := request.args.get(key, "").strip().removeprefix("$")):
        return None
    try:
        amount = read(text)
    except Invalid as error:
        raise Invalid(f"{what} {error}") from None
    if not 0 <= amount <= INT64_MAX:
        raise Invalid(f"{what} is out of range")
    return amount
