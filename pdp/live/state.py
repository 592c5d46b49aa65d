"""The running parts of one sidecar, as the services see them."""

from dataclasses import dataclass

from pdp.live.clock import Clock
from pdp.live.holder import Holder
from pdp.live.metering import LiveMeter
from pdp.live.readings import Readings
from pdp.live.resolver import Resolver
from pdp.live.source import Source
from pdp.store.database import Database

_MAX_WARNINGS = 100


@dataclass(frozen=True, slots=True)
class State:
    clock: Clock
    holder: Holder
    files: Source
    database: Database
    resolver: Resolver
    readings: Readings
    meter: LiveMeter

    def warnings(self) -> list[str]:
        warnings = [*self.files.warnings, *self.resolver.source.warnings, *self.holder.snapshot.warnings]
        if self.meter.source.error:
            warnings.insert(0, f"usage cannot be reported, nor leases renewed: {self.meter.source.error}")
        if len(warnings) > _MAX_WARNINGS:
            warnings[_MAX_WARNINGS:] = [f"and {len(warnings) - _MAX_WARNINGS:,} more"]
        return warnings
