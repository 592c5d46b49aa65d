"""The table of overrides, which several pages show."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from markupsafe import Markup

from pdp.console import formats, limits, links
from pdp.console.source import Source
from pdp.console.tables import Column, Table
from pdp.v1 import meter_pb2
from pdp.v1.admin_pb2 import Override


def table(source: Source, overrides: Sequence[Override]) -> Table[Any]:
    shown: list[Column[Override]] = [
        Column("id", "Id", attrgetter("id"), show=lambda one: links.quiet(str(one.id)), style="short minor"),
        Column("whose", "Whose", lambda one: limits.name_of(one.scope), lambda one: limits.owner_of(one.scope)),
        Column("override", "Override", attrgetter("description"), _effect),
        Column(
            "until",
            "Until",
            lambda one: source.local(one.until),
            lambda one: formats.moment(source.local(one.until)),
        ),
        Column("created_by", "By", attrgetter("created_by"), style="minor"),
        Column("comment", "Comment", attrgetter("comment"), style="minor"),
    ]
    return Table("overrides", "Overrides", shown, overrides, "No override is in force.", "-id", 10)


def _effect(override: Override) -> str:
    if override.suspended:
        return links.badge("Suspended", "bad")
    show = formats.round_money if override.unit == meter_pb2.UNIT_MICRO_USD else formats.quantity
    text = f"{limits.kind_of(override.unit, override.window, override.scope)}: {show(override.value)}"
    return (
        Markup("{}<small>Replaced by {}</small>").format(text, override.replaced_by)
        if override.replaced_by
        else text
    )
