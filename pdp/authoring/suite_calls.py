"""The calls of a test case, put to the judge on counters that start empty."""

import time
from collections.abc import Iterator
from dataclasses import replace

from pdp.authoring.suite import Case, ExpectedCall
from pdp.core.access import Reason
from pdp.core.metering import wording
from pdp.core.metering.charges import Pricing
from pdp.core.names import quoted
from pdp.core.snapshot import Snapshot
from pdp.engine import meter_wire
from pdp.live.prices import PriceBook
from pdp.replay.meter import PlainMeter
from pdp.v1 import decision_pb2, meter_pb2


def call_failures(snapshot: Snapshot, case: Case, used: set[str]) -> Iterator[str]:
    """All are made in one moment, and each that is admitted uses what it estimated before the next is made."""
    snapshot, now = replace(snapshot, database_read=True), time.time()
    prices = PriceBook(snapshot)
    pricing = Pricing(
        lambda model, terms: prices.as_served(model, terms, now), snapshot.deployment.count_cache_reads
    )
    meter = PlainMeter(snapshot, pricing)
    meter.advance(now)
    for number, call in enumerate(case.calls, 1):
        admit = _admit_request(case, call)
        request = meter_wire.whole_request_of(snapshot, admit, lambda each: prices.reserving(each, now))
        admission = meter.admit(request, meter.plan(request), ticket := str(number))
        meter.settle(ticket, meter_wire.used_of(snapshot, meter_pb2.SettleRequest(used=admit.estimate)), False, "")
        used.add(rule := admission.denied_by.removeprefix("policy:"))
        refusal = None if admission.allowed else Reason(admission.reason).name.lower()
        if refusal != call.refused or call.denied_by not in ("", rule):
            wanted = f"refused with {call.refused}" if call.refused else "admitted"
            wanted += call.denied_by and f" by {quoted(call.denied_by)}"
            words = wording.refusal(admission, snapshot.deployment.timezone)
            actual = f"refused with {refusal}{rule and f' by {quoted(rule)}'}: {words}" if refusal else "admitted"
            yield f"call {number} should be {wanted}, but is {actual}"


def _admit_request(case: Case, call: ExpectedCall) -> meter_pb2.AdmitRequest:
    caller = decision_pb2.Caller(
        team=call.team or case.team,
        user=call.user or case.user,
        key_allow=None if case.key_allow is None else decision_pb2.ModelList(models=case.key_allow),
        session=call.session,
        groups=case.groups,
        tags=case.tags,
        client_tags=case.client_tags,
    )
    estimate = meter_pb2.Usage(micro_usd=call.usd, input_tokens=call.input_tokens, output_tokens=call.output_tokens)
    return meter_pb2.AdmitRequest(caller=caller, model=call.model, estimate=estimate)
