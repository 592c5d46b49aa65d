"""Overrides."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

from sqlalchemy import Connection

from pdp.core import advice
from pdp.core.counters import Scope, Window
from pdp.core.errors import Invalid
from pdp.core.metering.calls import Key
from pdp.core.metering.ledger import Bucket
from pdp.core.models import check_entry
from pdp.core.names import check_comment, check_name
from pdp.core.overrides import Override, newest_by_target
from pdp.core.roles import Actor
from pdp.core.snapshot import why_idle
from pdp.core.until import read_until
from pdp.engine import meter_wire, wire
from pdp.server.admin.base import AdminCalls, for_admins, for_viewers, page_of
from pdp.server.admin.typos import as_known, likely_typos
from pdp.store import overrides
from pdp.store.ledger import totals
from pdp.store.tables import database_now
from pdp.v1 import admin_pb2 as pb
from pdp.v1 import meter_pb2


class OverrideCalls(AdminCalls):
    @for_admins
    def AddOverride(self, request: pb.AddOverrideRequest, actor: Actor) -> pb.AddOverrideResponse:
        draft, before = _override_of(request), self._state.holder.snapshot
        if why := why_idle(before, draft):
            raise Invalid(f"the override would have no effect: {why}")

        # Under a second spelling, it would move the caller to new counters, or not replace an older override.
        if (known := as_known(before, self._database, draft.scope)) != draft.scope:
            if draft.unit:
                raise Invalid(f"{draft.scope} is known as {known}: give it in that letter case")
            draft = replace(draft, scope=known)

        def add(connection: Connection) -> Override:
            now = database_now(connection)
            until = read_until(request.until, now, before.deployment.timezone, may_be_never=draft.unit is None)
            if (counter := draft.counter(before.catalog)) and counter.window is Window.MINUTE:
                # Else the debt that was run up under the old rate would go on refusing calls under the new one.
                totals.write_buckets(connection, {Key(counter): Bucket(draft.value, now)})
            return overrides.add(connection, actor.subject, replace(draft, until=until))

        with self._resolver.writing() as stored:
            added = self._database.write(add)
            self._resolver.put_in_force(overrides=(*stored.overrides, added))
        counter = added.counter(before.catalog)
        return pb.AddOverrideResponse(
            override=next(self._messages([added])),
            replaces=advice.replaced_by(before, added),
            warnings=[
                *likely_typos(before, self._database, counter.scope if counter else added.scope),
                *advice.in_the_way_of(before, added),
            ],
            propagation_bound_seconds=self._resolver.ttl,
        )

    @for_admins
    def RemoveOverride(self, request: pb.RemoveOverrideRequest, actor: Actor) -> pb.RemoveOverrideResponse:
        with self._resolver.writing() as stored:
            self._database.write(lambda connection: overrides.remove(connection, actor.subject, request.id))
            self._resolver.put_in_force(overrides=tuple(each for each in stored.overrides if each.id != request.id))
        catalog = self._state.holder.snapshot.catalog
        newest = newest_by_target(self._state.holder.overrides, catalog)
        targets = [each.target(catalog) for each in stored.overrides if each.id == request.id]
        remaining = self._messages(newest[target] for target in targets if target in newest)
        return pb.RemoveOverrideResponse(in_force=next(remaining, None))

    @for_viewers
    def ListOverrides(self, request: pb.ListOverridesRequest, actor: Actor) -> pb.ListOverridesResponse:
        page = page_of(request.page)
        found, token = self._database.read(lambda connection: overrides.listing(connection, page, actor.teams))
        return pb.ListOverridesResponse(overrides=self._messages(found), next_page_token=token)

    def _messages(self, listed: Iterable[Override]) -> Iterator[pb.Override]:
        listed, holder = list(listed), self._state.holder
        catalog = holder.snapshot.catalog
        newest = newest_by_target([*holder.overrides, *listed], catalog)
        for override in listed:
            winner = newest[override.target(catalog)]
            yield pb.Override(
                id=override.id,
                scope=meter_wire.scope_message(override.scope),
                unit=meter_wire.UNITS[override.unit] if override.unit else meter_pb2.UNIT_UNSPECIFIED,
                window=meter_wire.WINDOWS[override.window] if override.window else meter_pb2.WINDOW_UNSPECIFIED,
                value=override.value,
                suspended=override.unit is None,
                until=None if override.until == inf else wire.timestamp(override.until),
                comment=override.comment,
                created_by=override.created_by,
                created_at=wire.timestamp(override.created_at),
                description=str(override),
                replaced_by=0 if winner.id == override.id else winner.id,
            )


def _override_of(request: pb.AddOverrideRequest) -> Override:
    """Its end is left for the database's clock."""
    # An empty scope is the whole company, which nobody should mean by forgetting a field.
    if not request.HasField("scope"):
        raise Invalid("scope is required; an empty one is everyone")
    if request.suspended == bool(request.unit or request.window or request.value):
        raise Invalid("an override needs either suspended, or a unit, a window and a value")
    unit, window = meter_wire.UNIT_OF.get(request.unit), meter_wire.WINDOW_OF.get(request.window)
    if not request.suspended and not (unit and window):
        raise Invalid("a limit needs a unit and a window")
    team, user, group, models, tags, session = meter_wire.scope_of(request.scope)
    if session:
        raise Invalid("a session takes no override; stop it, or start a new one")
    scope = Scope(
        None if team is None else check_name(team, "team"),
        None if user is None else check_name(user, "user"),
        group and check_name(group, "group"),
        tuple(check_entry(entry, "models") for entry in models),
        tags,
    )
    return Override(scope, 0, unit, window, request.value, comment=check_comment(request.comment))
