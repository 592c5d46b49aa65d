"""Prometheus metrics. No label comes from request text."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from pdp import __version__
from pdp.engine.recorder import Recorder
from pdp.live.state import State

_LATENCY_BOUNDS = (0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0)


class Metrics(Collector):
    """Calls are counted and timed in plain numbers, which become metrics only when scraped."""

    def __init__(self, state: State, recorder: Recorder) -> None:
        self._state = state
        self._recorder = recorder
        self._latencies: dict[str, list[float]] = {}
        self.registry = CollectorRegistry()
        self.errors = Counter(
            "pdp_errors", "Calls that ended with an error status.", ["method", "code"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def timer(self, method: str) -> Callable[[float], None]:
        # One count for each bucket, then the sum.
        cells = self._latencies.setdefault(method, [0.0] * (len(_LATENCY_BOUNDS) + 2))

        def observe(seconds: float) -> None:
            cells[bisect_left(_LATENCY_BOUNDS, seconds)] += 1
            cells[-1] += seconds

        return observe

    def text(self) -> bytes:
        return generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._calls()
        yield from self._sources()
        snapshot, meter = self._state.holder.snapshot, self._state.meter
        info = GaugeMetricFamily("pdp_snapshot_info", "The snapshot in force.", labels=["snapshot", "version"])
        info.add_metric([snapshot.id, __version__], 1)
        yield info
        yield GaugeMetricFamily("pdp_policies", "Policies in force.", snapshot.policy_count)
        yield GaugeMetricFamily("pdp_serving_revision", "The serving revision in force.", snapshot.serving_revision)
        yield GaugeMetricFamily("pdp_warnings", "Warnings that Status gives.", len(self._state.warnings()))
        yield GaugeMetricFamily("pdp_open_tickets", "Admissions that await Settle.", meter.open_tickets)
        yield CounterMetricFamily("pdp_admit_waits", "Admit calls that waited for the database.", meter.waits)
        yield CounterMetricFamily("pdp_lease_top_ups", "Renewals that a request waited for.", meter.top_ups)
        yield CounterMetricFamily("pdp_lease_renewals", "Renewals that succeeded.", meter.source.successes)
        yield CounterMetricFamily("pdp_lease_failures", "Renewals that failed.", meter.source.failures)
        upkeep = self._state.upkeep
        forfeited = "Held by sidecars that stopped reporting, over all of the fleet's budgets."
        yield GaugeMetricFamily("pdp_forfeited_micro_usd", forfeited, upkeep.forfeited_micro_usd)
        estimated = "Charged this month, fleet-wide, for calls whose usage never arrived."
        yield GaugeMetricFamily("pdp_estimated_micro_usd", estimated, upkeep.estimated_micro_usd)
        yield CounterMetricFamily("pdp_limit_warnings", "Warnings that Admit gave.", self._recorder.warnings)
        if log := self._recorder.log:
            yield CounterMetricFamily("pdp_decision_log_dropped", "Lines not written.", log.dropped)

    def _calls(self) -> Iterator[Metric]:
        decisions = CounterMetricFamily("pdp_decisions", "Answers given.", labels=["method", "reason", "allowed"])
        for (method, allowed, reason), count in list(self._recorder.decisions.items()):
            decisions.add_metric([method, reason, str(allowed).lower()], count)
        yield decisions
        latency = HistogramMetricFamily(
            "pdp_request_duration_seconds", "Time in the handler, without the transport.", labels=["method"]
        )
        for method, (*buckets, total) in list(self._latencies.items()):
            if any(buckets):
                bounds = [*map(str, _LATENCY_BOUNDS), "+Inf"]
                latency.add_metric([method], list(zip(bounds, accumulate(buckets), strict=True)), total)
        yield latency

    def _sources(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily("pdp_reloads", "Attempts to load a source.", labels=["source", "result"])
        age = GaugeMetricFamily("pdp_source_age_seconds", "Time since a source last loaded.", labels=["source"])
        failing = GaugeMetricFamily(
            "pdp_source_failing", "1 while the newest attempt has failed.", labels=["source"]
        )
        for source in (self._state.files, self._state.resolver.source):
            reloads.add_metric([source.name, "success"], source.successes)
            reloads.add_metric([source.name, "failure"], source.failures)
            seconds = source.age(self._state.clock.time())
            age.add_metric([source.name], float("inf") if seconds is None else seconds)
            failing.add_metric([source.name], bool(source.error))
        for source in (self._state.meter.source, self._state.upkeep.source):
            failing.add_metric([source.name], bool(source.error))
        yield from (reloads, age, failing)
        yield GaugeMetricFamily("pdp_ttl_seconds", "The resolver's TTL.", self._state.resolver.ttl)
