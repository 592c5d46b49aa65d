"""A sidecar's shares of all its counters, and the renewals that keep them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from math import inf
from zlib import crc32

from pdp.core.groups import Group
from pdp.core.limits import Limit
from pdp.core.metering.account import Account
from pdp.core.metering.batches import UsageKey
from pdp.core.metering.books import Books
from pdp.core.metering.calls import Key, Now, Tab, reservation
from pdp.core.metering.claims import Claim, Plan, Planner
from pdp.core.metering.fit import SOON_SECONDS, Figures
from pdp.core.metering.ledger import COMPANY_MONTH, Balance, Batch, Counting, Grants, Renewal
from pdp.core.metering.likely import LikelyShares
from pdp.core.metering.rates import RateShare
from pdp.core.metering.schedule import HEARTBEAT_SECONDS, RETRY_SECONDS, Schedule
from pdp.core.rules import DEFAULT_RENEW_SECONDS
from pdp.core.sessions import SessionName
from pdp.core.snapshot import Snapshot

# A waiting request gives up after a second, so a renewal of many counters goes in parts that take far less.
MAX_RENEWAL_KEYS = 1000
MAX_BATCH_ENTRIES = 500
# Every sidecar wants the company's row, so it is not kept locked through a part larger than this.
_SMALL_PART = 50
# Without an answer for this long, no request should wait for the next.
OVERDUE_SECONDS = 0.9
_RETURN_SECONDS = 10

Gauge = Account | RateShare


class Shares:
    def __init__(self, books: Books, planner: Planner) -> None:
        self.accounts: dict[Key, Account] = {}
        self.slices: dict[Key, RateShare] = {}
        self.likely = LikelyShares()
        # For the next renewal, so that neither a session's counters nor its stop is forgotten while it still calls.
        self.sessions_seen: set[SessionName] = set()
        self.schedule = Schedule(phase=crc32(books.holder_id.encode()) / 2**32)
        # The database fails or is overdue, so no request should wait for it.
        self.cut_off = False
        # When the renewal that is under way was sent.
        self.sent_at = inf
        # In an outage every lease expires. Just after one, their holders are probably on their way back.
        self.forfeits_doubted_until = -inf
        self._was_cut_off = False
        self._books = books
        self._planner = planner
        # The batch whose fate is not known yet.
        self._batch = books.sent.batch() if books.sent else None
        self._round = object()
        self._failures = 0
        self._report_at = -inf
        self._served_waiters = False
        # The last snapshot seen, and since when.
        self._snapshot_id, self._changed_at = "", -inf
        # That snapshot's groups, and the first members of those that have been declared since the start.
        self._groups: Mapping[str, Group] | None = None
        self._founders: dict[str, Group] = {}

    def due_at(self, waiting: Iterable[Key]) -> float:
        """When, on the monotonic clock, `renewal` next has something to send."""
        urgent = any(key not in self.schedule.busy for key in waiting)
        return max(self.schedule.retry_at, -inf if urgent else self.schedule.due_at)

    def account(self, key: Key, now: float) -> Account:
        if (account := self.accounts.get(key)) is None:
            account = self.accounts[key] = Account(key)
            self.schedule.repeat(DEFAULT_RENEW_SECONDS, now)
        return account

    def slice(self, key: Key, limit: Limit, now: float) -> RateShare:
        if (rate := self.slices.get(key)) is None:
            rate = self.slices[key] = RateShare(limit)
            self.schedule.repeat(RateShare.interval, now)
        return rate

    def gauges(self, plan: Plan, now: float) -> Sequence[Gauge]:
        """One for each of its claims. They are looked up anew every interval, when idle ones are dropped."""
        if plan.gauges_of is not self._round:
            plan.gauges_of = self._round
            plan.gauges = [
                self.slice(each.key, each.limit, now)
                if each.limit and each.is_rate
                else self.account(each.key, now)
                for each in plan.claims
            ]
        return plan.gauges

    def remembered(self, claim: Claim, now: float) -> Figures:
        """Of a claim with a limit."""
        if claim.is_rate and claim.limit:
            return self.rate_figures(claim.key, claim.limit, now)
        return account.figures() if (account := self.accounts.get(claim.key)) else Figures()

    def figures(self, key: Key, balance: Balance, mark: int) -> Figures:
        """From a balance without this holder's lease, read together with its mark."""
        figures = self.accounts.get(key, Account(key)).figures(balance)
        twice = self._batch.covered.get(key, 0) if self._batch and mark >= self._batch.number else 0
        return figures._replace(used=figures.used - twice)

    def rate_figures(self, key: Key, limit: Limit, now: float, level: float | None = None) -> Figures:
        return (self.slices.get(key) or RateShare(limit)).figures(limit.value, now, level)

    def take_over(self, now: float) -> None:
        """Work out the accounts of books that another process kept."""
        books = self._books
        for _, tab, estimates, *_ in books.tickets.values():
            for key in tab.keys:
                self.account(key, now).take(reservation(key.counter, tab.models, estimates), now)
        for entry, spend in [*books.unsent.items(), *(books.sent.entries.items() if books.sent else ())]:
            for key in () if entry.reversal else entry.counted_on():
                self.account(key, now).owe(spend.on(key.counter)[0])

    def report_first(self, keys: Iterable[Key], now: float) -> None:
        """These counters are about to fall, so no call is refused on them before the next batch."""
        for key in keys:
            self.accounts[key].doubt()
        self.schedule.ask((), now)
        self._served_waiters = True

    def hear_again(self, keys: Iterable[Key], now: float) -> None:
        """The database has changed these counters, so no call is refused on what it last said of them."""
        for account in filter(None, map(self.accounts.get, keys)):
            account.doubt()
            self.schedule.ask([account.key], now)

    def check_missed(self, entries: Iterable[UsageKey], snapshot: Snapshot, now: Now) -> None:
        """For usage that goes into the records: the counters that are newer than its calls take it from there."""
        for entry in entries:
            for key in self._planner.missed_by(entry, snapshot, now.wall):
                if self._counts_for(entry.tab, key.counter.scope.group):
                    self.account(key, now.monotonic).checks.missed()
                    self.schedule.ask([key], now.monotonic)

    def _counts_for(self, tab: Tab, group: str) -> bool:
        """The earlier calls of a member who has joined since do not count for the group."""
        users, teams = self._founders.get(group, Group())
        return group in ("", *tab.groups, *tab.listed_in) or tab.user in users or tab.team in teams

    def give_all_back(self, now: float) -> None:
        gauges: list[Gauge] = [*self.accounts.values(), *self.slices.values()]
        for gauge in gauges:
            gauge.retire()
        self.schedule.ask([key for key, account in self.accounts.items() if account.holds], now)
        self.schedule.ask([key for key, rate in self.slices.items() if rate.balance], now)
        self.try_again()

    def try_again(self) -> None:
        self._was_cut_off |= self.cut_off
        self.cut_off, self._failures = False, min(1, self._failures)
        self.schedule.retry_at = self._report_at = -inf

    def renewal(self, waiting: Mapping[Key, list[int]], snapshot: Snapshot, now: Now) -> Renewal | None:
        """What to send now, if anything. Follow it with `renewed` or `failed` before asking again."""
        moment, schedule = now.monotonic, self.schedule
        if snapshot.id != self._snapshot_id:
            self._snapshot_id, self._changed_at = snapshot.id, moment
            before, self._groups = self._groups, snapshot.groups.declared
            if before is not None:
                self._founders |= {name: group for name, group in self._groups.items() if name not in before}
            if self._books.unsent:  # A new limit counts it only once it is in the records.
                schedule.ask((), moment)
        if moment < self.due_at(waiting):
            return None
        schedule.release_busy(moment)
        self._start_rounds(moment)
        # Waiting requests and the rest take turns, so that neither can starve the other.
        keys = dict.fromkeys(key for key in waiting if key not in schedule.busy)
        awaited = self._served_waiters = bool(keys) and not (self._served_waiters and schedule.ask_at <= moment)
        batch = None
        if not awaited:
            keys, batch = self._next_part(keys, snapshot, now)
            if not (keys or batch or self._batch or self._failures or schedule.heartbeat_at <= moment):
                return None
        leases, slices = {}, {}
        for key in keys:
            schedule.asking.pop(key, None)
            if key in self.slices:
                slices[key] = self.slices[key].request(waiting.get(key, ()), moment, self.cut_off)
            elif (account := self.accounts.get(key)) and account.needs_renewals:
                self._follow_policy(account, snapshot, now)
                if account.plan and account.plan.tab.models:
                    account.assume(*self.likely.of(account.plan.tab))
                leases[key] = account.request(waiting.get(key, ()), moment, self.cut_off)
                schedule.repeat(account.renews_every, moment)
        self.sent_at = moment
        return Renewal(
            self._books.holder,
            batch,
            leases,
            slices,
            awaited=any(key in waiting for key in keys),
            counting=Counting.of(snapshot),
            sessions_seen=list(islice(self.sessions_seen, MAX_RENEWAL_KEYS)),
        )

    def renewed(self, renewal: Renewal, grants: Grants, now: float) -> None:
        if self.cut_off or self._was_cut_off:
            self.forfeits_doubted_until, self._was_cut_off = now + _RETURN_SECONDS, False
        sent_at, self.sent_at, self.cut_off, self._failures = self.sent_at, inf, False, 0
        self.schedule.heartbeat_at = now + HEARTBEAT_SECONDS
        self.sessions_seen.difference_update(renewal.sessions_seen)
        if not self._books.belongs:
            self._books.belong()
        if self._batch:
            self._resolve(self._batch, grants.mark, renewal.batch is None, now)
        for key, grant in grants.leases.items():
            self.accounts[key].granted(renewal.leases[key], grant, sent_at, now)
        for key in grants.resumed:
            self.accounts[key].checks.differed(now)
        for key, slice_request in renewal.slices.items():
            if key in grants.slices:
                self.slices[key].granted(slice_request, grants.slices[key], sent_at, now)
            else:
                self.slices[key].passed_over(slice_request)
        if grants.busy:
            self.schedule.note_busy(grants.busy, now)
            self.schedule.ask(grants.busy, inf)

    def return_surplus(self, renewal: Renewal, now: float) -> None:
        """Once the waiters have taken theirs: what was drawn for one that another limit refused goes back."""
        for key, request in renewal.slices.items():
            if request.waiting and self.slices[key].is_due_to_the_bucket:
                self.schedule.ask([key], now)
        for key in renewal.leases:
            if self.accounts[key].may_be_in_the_way(now):
                self.schedule.ask([key], now + SOON_SECONDS)

    def failed(self, renewal: Renewal, now: float) -> None:
        """One failure is tried again at once: it may be only a connection that the server has closed."""
        self._failures += 1
        self.sent_at, self.cut_off = inf, self.cut_off or self._failures > 1
        self.schedule.ask([*renewal.leases, *renewal.slices], now)
        for key, request in renewal.slices.items():
            self.slices[key].failed(request)
        self.schedule.retry_at = now + RETRY_SECONDS * self.cut_off
        if renewal.batch:
            self._report_at = now + RETRY_SECONDS

    def _next_part(
        self, awaited: dict[Key, None], snapshot: Snapshot, at: Now
    ) -> tuple[dict[Key, None], Batch | None]:
        """Usage first, with the leases that held it, then the other counters that are due."""
        schedule, books, batch, now = self.schedule, self._books, None, at.monotonic
        if schedule.ask_at > now:
            return awaited, None
        if not self._batch and now >= self._report_at:
            batch = self._batch = books.next_batch(MAX_BATCH_ENTRIES, schedule.busy)
            self.check_missed(books.sent.entries if books.sent else (), snapshot, at)
        more_usage = bool(books.unsent or books.parked)
        ready = (key for key in schedule.asking if key not in schedule.busy)
        accounts = filter(None, map(self.accounts.get, batch.covered if batch else ()))
        keys = dict.fromkeys(account.key for account in accounts if account.needs_renewals)
        keys |= dict.fromkeys(islice(ready, max(1, MAX_RENEWAL_KEYS - len(keys))))
        if len(keys) > _SMALL_PART:
            for key in [key for key in keys if key.counter == COMPANY_MONTH]:
                del keys[key]
                schedule.ask([key], now)
        more_keys = any(key not in keys and key not in schedule.busy for key in schedule.asking)
        if more_keys or (batch and more_usage):
            schedule.ask_at = now
        else:
            schedule.ask_at = max(now, self._report_at) if more_usage and not schedule.busy else inf
        return awaited | keys, batch

    def _resolve(self, batch: Batch, mark: int, late: bool, now: float) -> None:
        """If the news comes `late`, the leases were renewed as if they still had to hold the batch."""
        self._batch = None
        self._books.resolve(mark >= batch.number)
        if mark < batch.number:
            return self.schedule.ask((), max(now, self._report_at))
        for key, amount in batch.covered.items():
            if account := self.accounts.get(key):
                account.reported(amount)
                self.schedule.ask([key] * (late and account.holds), now if late else inf)

    def _follow_policy(self, account: Account, snapshot: Snapshot, now: Now) -> None:
        """An account that no call has used under this snapshot takes the limit that its last caller has now."""
        if account.plan is None or account.plan.snapshot_id == snapshot.id:
            return
        tab = account.plan.tab
        account.follow(self._planner.plan(snapshot, tab.caller, tab.models, account.plan.kind, now.wall))

    def _start_rounds(self, now: float) -> None:
        if not (due := self.schedule.rounds_due(now)):
            return
        asking, self._round = [], object()
        for key, account in list(self.accounts.items()):
            if account.is_empty:
                del self.accounts[key]
            elif account.renews_every in due:
                account.age()
                account.checks.look_ahead(self._changed_at, now)
                asking += [key] * account.needs_renewals
        for key, rate in list(self.slices.items()) if RateShare.interval in due else ():
            if rate.is_idle(now) and not (rate.balance or self.cut_off):
                del self.slices[key]
            else:
                rate.age()
                asking.append(key)
        self.schedule.ask(asking, now)
        if self.accounts or self.slices:
            self.schedule.repeat(DEFAULT_RENEW_SECONDS, now)
