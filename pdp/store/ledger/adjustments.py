"""An operator's corrections: adding to a counter, and releasing what was never known to be spent."""

from datetime import date, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select

from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.errors import AlreadyExists, Invalid
from pdp.core.metering.calls import Key
from pdp.core.metering.charges import Spend
from pdp.core.metering.ledger import COMPANY_MONTH, Balance, Counting, RecordKey, Total
from pdp.core.names import quoted
from pdp.core.periods import Period, period_named, period_of
from pdp.core.roles import Principal
from pdp.core.rules import INT64_MAX
from pdp.store import audit, usage
from pdp.store.ledger import balances, leases, records, totals
from pdp.store.tables import counters, database_now, to_json, usage_adjustments


class Adjustment(NamedTuple):
    # The amount goes to this counter alone. A release covers every counter within its scope.
    counter: Counter
    amount: int = 0
    release_forfeited: bool = False
    release_estimated: bool = False
    # Empty for the present period.
    month: str = ""
    comment: str = ""
    mutation_id: str = ""


class Adjusted(NamedTuple):
    balance: Balance
    # Counters outside the scope that still have a forfeit.
    other_forfeits: int


def adjust(
    connection: Connection, actor: Principal, adjustment: Adjustment, today: date, counting: Counting
) -> Adjusted:
    counter, scope = adjustment.counter, adjustment.counter.scope
    month = period_named(Window.MONTH, adjustment.month) if adjustment.month else period_of(Window.MONTH, today)
    key = Key(counter, month.name if counter.window is Window.MONTH else period_of(counter.window, today).name)
    [(_, total)] = totals.lock(connection, [key])

    def noted() -> dict[str, Any]:
        if scope.team and counter == Counter(Scope(scope.team), Unit.MICRO_USD, Window.MONTH):
            return usage.of_teams(connection, [scope.team], today, month.name)[0]._asdict()
        return balances.of(connection, [key], counting)[key]._asdict()

    if not _is_replay(connection, actor, adjustment):
        before = noted()
        if amount := adjustment.amount:
            total = balances.resumed(connection, {key: total}, counting).get(key, total)
            _check_amount(connection, key, total, amount)
            totals.write(
                connection, {key: total._replace(spent=total.spent + amount, adjusted=total.adjusted + amount)}
            )
        _release_leases(connection, adjustment, month)
        if adjustment.release_estimated:
            _release_estimates(connection, scope, month, counting)
        after = noted() | _request(adjustment) | {"period": key.period}
        audit.record(connection, actor, "usage.adjust", _target(scope), before, after)
    remaining = {each.key for each in balances.forfeits(connection) if _is_within(each.key, Scope(), month)}
    others = sum(not _is_within(each, scope, month) for each in remaining)
    return Adjusted(balances.of(connection, [key], counting)[key], others)


def _check_amount(connection: Connection, key: Key, total: Total, amount: int) -> None:
    """Estimates may yet be taken back, so only real use can be refunded. Below zero, a cap would be raised."""
    scope, unit, window = key.counter
    found = {key: total}
    if amount < 0 and scope.team is not None and key.counter == COMPANY_MONTH._replace(scope=Scope(scope.team)):
        found.update(totals.lock(connection, [Key(COMPANY_MONTH, key.period)]))
    for each, (spent, estimated, *_) in balances.given(connection, found).items():
        taking = f"{unit} would take the {window}'s use for {each.counter.scope}, now {unit.show(spent)},"
        if spent + amount > INT64_MAX or abs(total.adjusted + amount) > INT64_MAX or spent + amount < min(0, spent):
            raise Invalid(f"{taking} below zero or past int64")
        if amount < 0 and spent - estimated + amount < 0:
            raise Invalid(
                f"{taking} below zero once the {unit.show(estimated)} of it that is estimated is corrected: "
                "release that with --release-estimated, and add what was really used"
            )


def _release_leases(connection: Connection, adjustment: Adjustment, month: Period) -> None:
    """What a closed lease was charged is both a forfeit and an estimate, so either release takes it back."""
    now, scope = database_now(connection), adjustment.counter.scope
    lost = [
        each
        for each in leases.expired(connection, now)
        if adjustment.release_forfeited or (adjustment.release_estimated and each.closed)
        if each.key.counter.window.is_calendar and _is_within(each.key, scope, month)
    ]
    leases.release(connection, lost, now)


def _release_estimates(connection: Connection, scope: Scope, month: Period, counting: Counting) -> None:
    """They leave the records, and every counter that counted those records. A group's pool must be named."""
    days = [month.first_day + timedelta(n) for n in range((month.end_day - month.first_day).days)]
    names = {period_of(window, day).name for day in days for window in Window if window.is_calendar}
    estimated = totals.where(connection, counters.c.period.in_(sorted(names)), counters.c.estimated > 0)
    found = dict(totals.lock(connection, [key for key in estimated if _may_overlap(key.counter.scope, scope)]))
    found |= balances.resumed(connection, found, counting)
    released = {
        row: Spend.guessed(each.estimated_micro_usd, each.estimated_tokens)
        for row, each in records.with_estimates(connection, scope, month, counting).items()
    }
    rows_of: dict[tuple[str | None, str | None], list[RecordKey]] = {}
    for row in released:
        for who in ((None, None), (row.team, None), (None, row.user), (row.team, row.user)):
            rows_of.setdefault(who, []).append(row)
    for key, total in found.items():
        counted = key.counter.scope
        if counted.group:
            amount = total.estimated * _is_within(key, scope, month)
        else:
            period = period_named(key.counter.window, key.period)
            rows = rows_of.get((counted.team, counted.user), [])
            rows = [row for row in rows if row.is_during(period)]
            rows = [row for row in rows if counting.covers(counted, row.model, row.provider, row.tags)]
            amount = min(total.estimated, sum(released[row].on(key.counter)[1] for row in rows))
        found[key] = total._replace(spent=max(0, total.spent - amount), estimated=total.estimated - amount)
    totals.write(connection, found)
    records.add(connection, {row: spend.reversed() for row, spend in released.items()})


def _is_within(key: Key, scope: Scope, month: Period) -> bool:
    inner, period = key.counter.scope, period_named(key.counter.window, key.period)
    named = all(wanted in (anyone, has) for wanted, anyone, has in zip(scope, Scope(), inner, strict=True))
    return named and period.first_day < month.end_day and month.first_day < period.end_day


def _may_overlap(one: Scope, other: Scope) -> bool:
    return all(None in pair or pair[0] == pair[1] for pair in ((one.team, other.team), (one.user, other.user)))


def _target(scope: Scope) -> str:
    named = (("team", scope.team), ("user", scope.user), ("group", scope.group))
    return next((f"{kind}:{name}" for kind, name in named if name), "everyone")


def _request(adjustment: Adjustment) -> dict[str, Any]:
    """It is compared with stored ones to know a retry, so later fields appear only where they are used."""
    counter, amount, release_forfeited, release_estimated, month, comment, mutation_id = adjustment
    plain = counter == Counter(Scope(counter.scope.team or ""), Unit.MICRO_USD, Window.MONTH)
    named = counter.scope[: 5 if counter.scope.tags else 4], counter.unit, counter.window
    new = {"counter": None if plain else named, "release_estimated": release_estimated, "month": month}
    old = {"team": counter.scope.team or "", counter.unit.value: amount, "release_forfeited": release_forfeited}
    return (
        old
        | {"comment": comment, "mutation_id": mutation_id}
        | {name: value for name, value in new.items() if value}
    )


def _is_replay(connection: Connection, actor: Principal, adjustment: Adjustment) -> bool:
    """Claims the mutation id if it is new."""
    if not (mutation_id := adjustment.mutation_id):
        return False
    request = to_json({**_request(adjustment), "actor": str(actor)})
    earlier = connection.scalar(
        select(usage_adjustments.c.request).where(usage_adjustments.c.mutation_id == mutation_id)
    )
    if earlier is None:
        connection.execute(insert(usage_adjustments).values(mutation_id=mutation_id, request=request))
    elif earlier != request:
        raise AlreadyExists(f"mutation_id {quoted(mutation_id)} was used for a different adjustment")
    return earlier is not None
