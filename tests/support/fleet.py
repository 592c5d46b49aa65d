"""Many meters and an in-memory ledger, in simulated time."""

from collections import Counter, defaultdict
from itertools import count

from pdp.core.access import Caller
from pdp.core.metering.admission import Now, Request, screen
from pdp.core.metering.ledger import Bucket, Grants, draw_slice, renew_lease
from pdp.core.metering.meter import Meter, Waiter


class Ledger:
    """What pdp.store.leases does in SQL."""

    def __init__(self):
        self.spent = Counter()
        self.leases = defaultdict(dict)
        self.buckets = defaultdict(lambda: Bucket(0, 0))
        self.renewals = 0

    def held(self, key, but=None):
        return sum(lease.held for boot, lease in self.leases[key].items() if boot != but)

    def renew(self, boot, renewal, now):
        self.renewals += 1
        grants = Grants({}, {})
        for key, request in renewal.leases.items():
            self.leases[key][boot], self.spent[key], grants.leases[key] = renew_lease(
                request,
                renewal.sequence,
                self.leases[key].get(boot),
                self.spent[key],
                self.held(key, but=boot),
                now,
            )
        for key, request in renewal.slices.items():
            self.buckets[key], grants.slices[key] = draw_slice(request, self.buckets[key], now)
        return grants


class Node:
    """One boot of a sidecar. Its monotonic clock agrees with no other."""

    def __init__(self, fleet, boot, **options):
        self.fleet, self.boot, self.meter = fleet, boot, Meter(b"%d" % boot, **options)

    @property
    def now(self):
        return Now(self.fleet.clock.time(), self.fleet.clock.monotonic() + self.boot * 777.7)

    def ask(self, team="ml", model="m", **estimate):
        """An admission, or a waiter."""
        request, snapshot = Request(Caller(team, ""), model, **estimate), self.fleet.snapshot
        return self.meter.admit(snapshot, request, screen(snapshot, request, (), self.now.wall), self.now)

    def admit(self, team="ml", **estimate):
        outcome = self.ask(team, **estimate)
        if isinstance(outcome, Waiter):
            self.renew()
            return outcome.outcome
        return outcome

    def settle(self, admission, tokens=None, micro_usd=None):
        self.meter.settle(admission.ticket, tokens, micro_usd, self.now)

    def spend(self, micro_usd, team="ml"):
        admission = self.admit(team, micro_usd=micro_usd)
        if admission.allowed:
            self.settle(admission)
        return admission

    def renew(self):
        if renewal := self.meter.renewal(self.fleet.snapshot, self.now):
            grants = self.fleet.ledger.renew(self.boot, renewal, self.now.wall) if self.fleet.database_up else None
            self.reply(renewal, grants)

    def reply(self, renewal, grants):
        if grants is None:
            self.meter.failed(renewal, self.fleet.snapshot, self.now)
        else:
            self.meter.renewed(renewal, grants, self.fleet.snapshot, self.now)

    def stop(self):
        self.meter.close(self.fleet.snapshot, self.now)
        self.renew()


class Fleet:
    def __init__(self, snapshot, clock, size=1, **options):
        self.snapshot, self.clock = snapshot, clock
        self.ledger = Ledger()
        self.database_up = True
        self._boots = count()
        self.nodes = [self.boot(**options) for _ in range(size)]

    def boot(self, **options):
        return Node(self, next(self._boots), **options)

    def run(self, seconds, step=0.5):
        for _ in range(round(seconds / step)):
            self.clock.advance(step)
            for node in self.nodes:
                node.renew()
