"""A sidecar with the least that two handlers can do, on the real listener. It takes the arguments of `pdp`."""

import sys
from time import monotonic

from bench.servers.sidecar import Sidecar
from pdp.core.metering.calls import Estimate, Model, Tab
from pdp.v1.decision_pb2 import DecideStreamResponse
from pdp.v1.meter_pb2 import AdmitResponse

_TAB, _ESTIMATES = Tab("2026-12-01", "team", "", (), (Model("model"),), ()), (Estimate(1000, 500, 500),)
_ALLOWED = DecideStreamResponse(answer={"allows": {"allowed": True, "snapshot": "0" * 16}})


class Bare(Sidecar):
    def __init__(self, lab, **options):
        super().__init__(lab, **options)
        self.command[:3] = [sys.executable, "-m", "bench.servers.bare"]


def admit(metering, request):
    """It signs a ticket and journals it, with no look at the request or at any counter."""
    with metering._meter.lock:
        meter, now = metering._meter.keepers.own.meter, monotonic()
        meter.books.open(ticket := meter.calls.signer.issue(now), now, _TAB, _ESTIMATES, "")
    metering._count("Admit", True, "policy_allows")
    return AdmitResponse(allowed=True, ticket=ticket)


if __name__ == "__main__":
    from pdp.cli.main import main
    from pdp.engine.decisions import Decisions
    from pdp.engine.metering import Metering

    Metering.Admit, Decisions.DecideStream = admit, lambda decisions, request: _ALLOWED
    main()
