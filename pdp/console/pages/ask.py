"""Asking for more."""

from flask import request

from pdp.console import links
from pdp.console.formats import money_left
from pdp.console.forms import Form, read_dollars
from pdp.console.pages import Page
from pdp.console.pages.me import name_of, whose
from pdp.console.source import Source
from pdp.core.asking import check_reason, limit_in
from pdp.v1 import self_service_pb2 as pb


def ask(source: Source) -> Page | str:
    named = limit_in(request.query_string.decode(errors="replace"))
    found: pb.DescribeSelfResponse = source.call("DescribeSelf", pb.DescribeSelfRequest(limit=named))
    raisable = sorted((each for each in found.limits if each.limit), key=lambda each: each.standing.remaining)
    budgets = {
        each.limit: f"{name_of(each)}, {whose(each)}: {money_left(each.standing.remaining)} left"
        for each in raisable
    }
    form = Form(limit=named)
    if form.sent:
        amount, reason = form.read("amount", read_dollars, 0), form.read("reason", check_reason, "")
        if not form.errors:
            with form.refusals("limit"):
                asked = pb.AskForMoreRequest(limit=form.text("limit"), micro_usd=amount, reason=reason)
                return links.address("/request", id=str(source.call("AskForMore", asked).request.id))
    return Page("ask.html", [], {"form": form, "budgets": budgets, "is_foreign": named and named not in budgets})
