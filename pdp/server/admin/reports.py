"""Usage reports."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

from pdp.core import reports
from pdp.core.models import spellings_among
from pdp.core.reports import Query, Row
from pdp.core.roles import Actor
from pdp.core.spreadsheet import UNATTRIBUTED
from pdp.core.tags import STANDS_FOR, TAG_PREFIX, check_declared, check_tags
from pdp.server.admin.base import AdminCalls, for_viewers
from pdp.server.admin.views import View, name_asked, teams_asked
from pdp.store.reports import batches, recorded_models, recorded_tags
from pdp.v1 import reports_pb2 as pb

_ORDERS = {name: attrgetter(name) for name in (*reports.COLUMNS, *reports.AMOUNTS)}
# A view holds every row before it, at nearly a kilobyte each. An export holds none.
_MAX_OFFSET = 100_000
# Few enough that a message stays under gRPC's 4 MiB with the longest names.
_ROWS_A_MESSAGE = 250


class ReportCalls(AdminCalls):
    @for_viewers
    def ReportUsage(self, request: pb.ReportUsageRequest, actor: Actor) -> pb.ReportUsageResponse:
        query = self._query_of(request.query, actor)
        query = self._narrowed(query, request.view.search.strip())
        by_tags = {TAG_PREFIX + name: methodcaller("tag", index) for index, name in enumerate(query.tag_names)}
        view, total = View[Row](request.view, {**_ORDERS, **by_tags}, "-micro_usd", _MAX_OFFSET), Row()
        for rows, _ in batches(self._database, query, self._today):
            total = reports.total([total, *view.add(rows, _names)])
        response = pb.ReportUsageResponse(
            total=pb.UsageRow(**{name: getattr(total, name) for name in reports.AMOUNTS}),
            row_count=view.count,
            **_days(query),
        )
        _add(response.rows.add, view.rows, query.tag_names)
        return response

    @for_viewers
    def ExportUsage(self, request: pb.ExportUsageRequest, actor: Actor) -> Iterator[pb.ExportUsageResponse]:
        query = self._query_of(request.query, actor)
        for rows, progress in batches(self._database, query, self._today):
            for start in range(0, len(rows) or 1, _ROWS_A_MESSAGE):
                response = pb.ExportUsageResponse(progress=progress, **_days(query))
                _add(response.rows.add, rows[start : start + _ROWS_A_MESSAGE], query.tag_names)
                yield response

    def _query_of(self, query: pb.UsageQuery, actor: Actor) -> Query:
        model = name_asked(query, "model")
        catalog = self._state.holder.snapshot.catalog
        asked = Query(
            reports.columns_of(query.by, "by"),
            *reports.days_asked(query.month, query.first_day, query.last_day, self._today),
            teams=teams_asked(query, actor),
            user=name_asked(query, "user"),
            model_row=None if query.each_spelling else catalog.row,
            provider=name_asked(query, "provider"),
            key=name_asked(query, "key"),
            tags=check_tags(query.tags, "tags"),
        )
        declared = self._state.holder.snapshot.tags.declared
        # A tag that the config has dropped can still be reported on.
        if others := sorted({*asked.tag_names, *query.tags} - declared - {STANDS_FOR}):
            check_declared(others, declared.union(self._database.read(recorded_tags)))
        if model is None:
            return asked
        recorded = self._database.read(partial(recorded_models, query=asked))
        return asked._replace(models=spellings_among(recorded, model, catalog))

    def _narrowed(self, query: Query, sought: str) -> Query:
        """The database can leave out what a search cannot find, unless a row of models would lose a spelling."""
        if sought and query.model_row and "model" in query.by:
            for name in self._database.read(partial(recorded_models, query=query)):
                if (sought.lower() in name.lower()) != (sought.lower() in query.model_row(name).lower()):
                    return query
        return query._replace(sought=sought)


def _days(query: Query) -> dict[str, Any]:
    return {"first_day": query.first_day.isoformat(), "last_day": query.last_day.isoformat()}


def _names(row: Row) -> str:
    return "\n".join(
        (row.team, row.user, row.model, row.provider, row.key, row.tags, row.day, UNATTRIBUTED * row.unattributed)
    )


def _add(add: Callable[..., pb.UsageRow], rows: Sequence[Row], tag_names: Sequence[str]) -> None:
    """Spelled out, since making a dict for each row slows a large export."""
    for row in rows:
        calls, fresh, read, written, output, tokens, cost, estimated, guessed, unpriced = row[-10:]
        message = add(
            unattributed=row.unattributed,
            day=row.day,
            team=row.team,
            user=row.user,
            model=row.model,
            requests=calls,
            input_tokens=fresh,
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=output,
            tokens=tokens,
            micro_usd=cost,
            estimated_micro_usd=estimated,
        )
        if guessed or unpriced or row.provider or row.key:
            message.estimated_tokens, message.unpriced_requests = guessed, unpriced
            message.provider, message.key = row.provider, row.key
        if row.tags:
            message.tags.update(
                {name: value for name, value in zip(tag_names, row.tags.split("\n"), strict=True) if value}
            )
