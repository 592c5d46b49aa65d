"""Usage and the audit."""

import re

from pdp.core.errors import Invalid
from pdp.core.names import quoted
from pdp.core.roles import Actor
from pdp.engine import wire
from pdp.server.admin.base import Calls, page_of
from pdp.store import usage
from pdp.v1 import admin_pb2 as pb


class LedgerCalls(Calls):
    def ListUsage(self, request: pb.ListUsageRequest, actor: Actor) -> pb.ListUsageResponse:
        if request.month and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", request.month):
            raise Invalid(f"month must be like 2026-12, not {quoted(request.month)}")
        today, page = self._today, page_of(request.page)
        found, token = self._database.read(lambda connection: usage.listing(connection, today, request.month, page))
        snapshot = self._state.holder.snapshot
        limits = {
            row.team: wire.limits_message(snapshot.team_limits(row.team), snapshot.id, snapshot.database_read)
            for row in found
        }
        return pb.ListUsageResponse(teams=map(wire.usage_message, found), next_page_token=token, limits=limits)
