"""What have I left, and which keys and sessions are mine?"""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from flask import g, request
from werkzeug import Response

from pdp.console import columns, formats, limits
from pdp.console.pages import Page, notice
from pdp.console.pages.keys import keys_table
from pdp.console.pages.requests import requests_table
from pdp.console.pages.sessions import sessions_table
from pdp.console.source import Source
from pdp.console.tables import Table
from pdp.core.names import plural
from pdp.formats.advice import ASK_FOR_MORE
from pdp.v1 import meter_pb2
from pdp.v1 import self_service_pb2 as pb
from pdp.v1.decision_pb2 import ON_EXCEEDED_BLOCK
from pdp.v1.keys_pb2 import ListKeysRequest
from pdp.v1.sessions_pb2 import ListSessionsRequest

_MOST_ROWS = 200
_DAY, _WEEK, _MONTH = meter_pb2.WINDOW_DAY, meter_pb2.WINDOW_WEEK, meter_pb2.WINDOW_MONTH


class ShownLimit(NamedTuple):
    name: str
    left: str
    is_spent: bool
    # None for a limit that others share, whose use is not theirs to see.
    percent: float | None
    notes: list[str]


def me(source: Source) -> Page:
    found: pb.DescribeSelfResponse = source.call("DescribeSelf", pb.DescribeSelfRequest())
    user = source.identity.person.user
    usage = [columns.name("model", "Model", attrgetter("model")), *columns.amounts()]
    # An expired key is listed while signing in could renew it, so that it can be revoked.
    held = source.keys(ListKeysRequest(user=user, ended=True), None)
    held = [key for key in held if key.works or (key.self_made and not key.HasField("revoked_at"))]
    tables = [
        requests_table(source, source.requests(pb.ListRequestsRequest(user=user, ended=True), _MOST_ROWS), 3, True),
        Table("usage", "Spend this month", usage, found.usage, "You have spent nothing this month.", "-usd", 10),
        keys_table(source, held, is_own=True),
        sessions_table(source, source.call("ListSessions", ListSessionsRequest(user=user)).sessions, is_own=True),
    ]
    shown = [_shown(limit, source) for limit in found.limits]
    return Page(
        "me.html",
        tables,
        {
            "me": found,
            "refusal": found.refusal.partition(ASK_FOR_MORE)[0],
            "figures": list(_figures(found)),
            "limits": shown,
        },
        user,
    )


def sign_out(source: Source) -> Page | Response:
    if request.method != "POST":
        return notice(
            "Sign out?", ["It signs you out in every browser. Your keys go on working."], "/me", "Sign out"
        )
    source.call("SignOut", pb.SignOutRequest())
    signed_out: Response = g.door.signed_out()
    return signed_out


def whose(limit: pb.OwnLimit) -> str:
    scope = limit.standing.scope
    if limit.shared:
        return f"shared by {scope.team or (f'group {scope.group}' if scope.group else 'everyone')}"
    return f"yours in {scope.team}" if scope.team else "yours"


def _figures(found: pb.DescribeSelfResponse) -> Iterator[tuple[str, str, str, str]]:
    """What is left today is bound by the week and the month too."""
    caps = [
        each
        for each in found.limits
        if each.limit and not (each.by_other_key or each.standing.scope.models or "tag=" in each.limit)
    ]
    for name, windows in (("Left today", (_DAY, _WEEK, _MONTH)), ("Left this month", (_MONTH,))):
        binding = [each for each in caps if each.standing.window in windows]
        if least := min(binding, key=attrgetter("standing.remaining"), default=None):
            left = least.standing.remaining
            yield name, formats.money_left(left), f"{name_of(least)}, {whose(least)}", "" if left > 0 else "bad"
        else:
            yield name, "No cap", "", ""
    calls = plural(sum(row.requests for row in found.usage), "request")
    yield "Spent this month", formats.money(sum(row.micro_usd for row in found.usage)), calls, ""
    yield (
        "Calls",
        *(("Refused", "", "bad") if found.refusal else ("Allowed", "While they fit what is left", "good")),
    )


def name_of(limit: pb.OwnLimit) -> str:
    return limits.kind_of(limit.standing.unit, limit.standing.window, limit.standing.scope)


def _shown(limit: pb.OwnLimit, source: Source) -> ShownLimit:
    standing = limit.standing
    is_money, blocks = standing.unit == meter_pb2.UNIT_MICRO_USD, standing.on_exceeded == ON_EXCEEDED_BLOCK
    show = formats.money if is_money else formats.quantity
    notes = [formats.sentence(whose(limit)).removesuffix(".")]
    if not standing.HasField("resets_at"):
        return ShownLimit(name_of(limit), show(standing.value), False, None, notes)
    percent = None
    if not limit.shared:
        percent = round(min(100, max(0, 100 - 100 * standing.remaining / max(standing.value, 1))), 1)
        notes.append(f"{show(standing.used)} of {show(standing.value)} used")
    notes.append(f"resets {formats.day(source.local(standing.resets_at).date())}")
    notes += ["warns only"] * (not blocks) + [f"ask {standing.admin_contact}"] * bool(standing.admin_contact)
    left = formats.money_left(standing.remaining) if is_money else show(max(standing.remaining, 0))
    return ShownLimit(name_of(limit), f"{left} left", blocks and standing.remaining <= 0, percent, notes)
