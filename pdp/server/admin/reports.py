"""Usage reports."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from pdp.core import reports
from pdp.core.names import check_name
from pdp.core.reports import Query, Row
from pdp.core.roles import Actor
from pdp.core.spreadsheet import UNATTRIBUTED
from pdp.server.admin.base import Calls, for_viewers
from pdp.server.admin.views import View
from pdp.store.reports import batches
from pdp.v1 import reports_pb2 as pb

_ORDERS = {name: attrgetter(name) for name in (*reports.COLUMNS, *reports.AMOUNTS)}
# Few enough that a message stays under gRPC's 4 MiB with the longest names.
_ROWS_A_MESSAGE = 1000


class ReportCalls(Calls):
    @for_viewers
    def ReportUsage(self, request: pb.ReportUsageRequest, actor: Actor) -> pb.ReportUsageResponse:
        query = self._query_of(request.query, actor)
        view, total = View[Row](request.view, _ORDERS, "-micro_usd"), Row()
        for rows, _ in batches(self._database, query, self._today):
            total = reports.total([total, *view.add(rows, _names)])
        return pb.ReportUsageResponse(
            rows=_messages(view.rows), total=_messages([total])[0], row_count=view.count, **_days(query)
        )

    @for_viewers
    def ExportUsage(self, request: pb.ExportUsageRequest, actor: Actor) -> Iterator[pb.ExportUsageResponse]:
        query = self._query_of(request.query, actor)
        for rows, progress in batches(self._database, query, self._today):
            for start in range(0, len(rows) or 1, _ROWS_A_MESSAGE):
                part = _messages(rows[start : start + _ROWS_A_MESSAGE])
                yield pb.ExportUsageResponse(rows=part, progress=progress, **_days(query))

    def _query_of(self, query: pb.UsageQuery, actor: Actor) -> Query:
        given = {field.name: value for field, value in query.ListFields()}
        team, user, model = (
            given.get(name) and check_name(given[name], name) for name in ("team", "user", "model")
        )
        if team is not None:
            actor.must_see(team)
        return Query(
            reports.columns_of(query.by, "by"),
            *reports.days_asked(query.month, query.first_day, query.last_day, self._today),
            teams=actor.teams or None if team is None else frozenset([team]),
            user=user,
            model=model and self._state.holder.snapshot.aliases.get(model, model),
        )


def _days(query: Query) -> dict[str, str]:
    return {"first_day": query.first_day.isoformat(), "last_day": query.last_day.isoformat()}


def _names(row: Row) -> str:
    return "\n".join((row.team, row.user, row.model, row.day, UNATTRIBUTED * row.unattributed))


def _messages(rows: Sequence[Row]) -> list[pb.UsageRow]:
    return [pb.UsageRow(**row._asdict()) for row in rows]
