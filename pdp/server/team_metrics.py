"""Spend and budget by team. They are opt-in, since each team adds two series."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pdp.live.alerts import Watch


class TeamMetrics(Collector):
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def collect(self) -> Iterator[Metric]:
        spend = GaugeMetricFamily("pdp_team_spend_micro_usd", "The fleet's spend this month.", labels=["team"])
        budget = GaugeMetricFamily("pdp_team_budget_micro_usd", "The team's monthly budget.", labels=["team"])
        for team, month in self._watch.teams.items():
            spend.add_metric([team], month.spent)
            if month.budget:
                budget.add_metric([team], month.budget)
        yield from (spend, budget)
