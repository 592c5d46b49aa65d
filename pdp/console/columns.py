"""Columns that several tables share. Those of usage are downloaded as `pdp admin usage report --csv` has them."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from operator import attrgetter
from typing import Any

from markupsafe import Markup

from pdp.console import formats, links
from pdp.console.limits import LimitView
from pdp.console.tables import Column, Verbatim
from pdp.core.spreadsheet import UNATTRIBUTED, usd_cell

_UNATTRIBUTED = Markup('<span class="quiet" title="{}">{}</span>').format(
    "Adjustments, and spend that has no usage record", UNATTRIBUTED
)


def usd(micro_usd: int) -> Decimal:
    return Decimal(usd_cell(micro_usd))


def name(key: str, title: str, show: Callable[[Any], str], style: str = "") -> Column[Any]:
    """A column that a report is split by."""
    text = attrgetter(key)

    def unattributed(row: Any) -> bool:
        return row.unattributed and key != "team"

    return Column(
        key,
        title,
        lambda row: Verbatim(UNATTRIBUTED) if unattributed(row) else text(row),
        lambda row: _UNATTRIBUTED if unattributed(row) else show(row),
        style,
    )


def amounts() -> list[Column[Any]]:
    kinds = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    return [
        Column(
            "requests",
            "Requests",
            attrgetter("requests"),
            lambda row: formats.quantity(row.requests),
            "number minor",
        ),
        *(Column(kind, "", attrgetter(kind), style="number") for kind in kinds),
        Column("tokens", "Tokens", attrgetter("tokens"), lambda row: formats.quantity(row.tokens), "number minor"),
        spend(),
        Column("estimated_usd", "", lambda row: usd(row.estimated_micro_usd), style="number"),
        Column("unpriced_requests", "", attrgetter("unpriced_requests"), style="number"),
    ]


def spend() -> Column[Any]:
    """Nobody knows what a call with no price cost, so it is never shown as nothing."""

    def show(row: Any) -> str:
        if not row.unpriced_requests:
            return formats.money(row.micro_usd)
        if not row.micro_usd:
            return links.badge("Unpriced", "warn")
        return Markup("{}<small>and {:,} unpriced</small>").format(
            formats.money(row.micro_usd), row.unpriced_requests
        )

    return Column("usd", "Spend", lambda row: usd(row.micro_usd), show, "number")


def budget(key: str, limits: Mapping[str, LimitView], heading: str = "Budget") -> list[Column[Any]]:
    """Each row's monthly budget, found under its `key`. With no budgets, no columns."""

    def column(
        name: str, title: str, value: Callable[[LimitView], Any], show: Callable[[LimitView], str], style: str
    ) -> Column[Any]:
        def read(how: Callable[[LimitView], Any], otherwise: str | None) -> Callable[[Any], Any]:
            return lambda row: (
                how(limit) if not row.unattributed and (limit := limits.get(getattr(row, key))) else otherwise
            )

        return Column(name, title, read(value, None), read(show, ""), style)

    columns = [
        column("budget_usd", heading, lambda limit: usd(limit.standing.value), attrgetter("value"), "number minor"),
        column("used_percent", "Used", attrgetter("used_percent"), LimitView.gauge, "number wide"),
        column("runs_out_on", "Outlook", attrgetter("runs_out_on"), outlook, "short minor"),
    ]
    return columns if limits else []


def outlook(limit: LimitView) -> Markup:
    return links.badge(limit.outlook, limit.tone) if limit.outlook else links.quiet("Within budget")
