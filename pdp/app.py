"""The only place that wires the parts together."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pdp import __version__
from pdp.config import Config
from pdp.config.fields import OFF
from pdp.config.providers import upstreams
from pdp.core.errors import Invalid
from pdp.core.rules import Dimension
from pdp.engine.decision_log import DecisionLog
from pdp.engine.engine import Engine
from pdp.engine.methods import Waiting
from pdp.engine.otel import tracer_for
from pdp.live.alerts import Watch
from pdp.live.budgets import Budgets
from pdp.live.clock import Clock
from pdp.live.files import FileChannel
from pdp.live.fleet import Presence
from pdp.live.keys import KeyKeeper
from pdp.live.last_read import LastRead
from pdp.live.loop import Loop
from pdp.live.metering import LiveMeter
from pdp.live.price_updates import DailyUpdates
from pdp.live.readings import Readings
from pdp.live.resolver import Resolver
from pdp.live.sightings import Sightings
from pdp.live.state import State
from pdp.live.upkeep import Upkeep
from pdp.server import limits
from pdp.server.admin import AdminService
from pdp.server.health import Health
from pdp.server.http import ProbeServer
from pdp.server.listener import Listener
from pdp.server.metrics import Metrics
from pdp.server.sign_ins import SignIns
from pdp.server.team_metrics import TeamMetrics
from pdp.server.tokens import Tokens
from pdp.settings import Settings
from pdp.store.database import Database
from pdp.store.ledger.renewals import DatabaseLedger

if TYPE_CHECKING:
    from pdp.server.envoy.processor import Processor
    from pdp.server.local.listener import LocalListener

log = logging.getLogger(__name__)

# After the drain. What calls do not use of it is left for the last writes.
_STOP_SECONDS = 4.5
# A check carries the whole prompt.
_ENVOY_REQUEST_BYTES = 32 * 1024 * 1024
_ENVOY_ENFORCES = {Dimension.MODEL_ACCESS, Dimension.RPM, Dimension.SCOPED_LIMITS}


class App:
    """One sidecar. Making it loads the files and takes the addresses; either raises Invalid if it cannot."""

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        clock: Clock = time,
        database: Database | None = None,
        *,
        envoy: bool = False,
        envoy_proc: bool = False,
    ) -> None:
        config = self._config = settings.config
        if envoy:
            _check_envoy(config)
        if envoy_proc:
            _check_envoy_proc(config)
        self.files = FileChannel(settings.loader(remembers=True), settings.deployment, clock)
        holder = self.files.holder
        database = database or _open_database(config)
        if database.kind == "sqlite":
            database.clock = clock.time
        readings = Readings(holder, database, clock)
        last_read = LastRead(Path(config.state_dir), config.database_url)
        resolver = Resolver(database, holder, readings, last_read, config.ttl, clock)
        meter = LiveMeter(holder, readings, DatabaseLedger(database), clock, Path(config.state_dir))
        upkeep = Upkeep(database, holder, meter, clock)
        keys = KeyKeeper(database, resolver, clock)
        sightings = Sightings(database, holder, meter.today)
        self.state = State(
            clock, holder, self.files.source, database, resolver, readings, meter, upkeep, keys, sightings
        )
        self.decision_log = None if config.decision_log == OFF else DecisionLog(config.decision_log, clock)
        self.engine = Engine(self.state, self.decision_log)
        self._metrics = Metrics(self.state, self.engine.recorder)

        certificates = None
        if config.tls.model_fields_set:
            from pdp.server.tls import Certificates  # It brings the whole client into memory.

            certificates = Certificates(config.tls)
        self.decisions = self._decision_listener(envoy)
        self.watch: Watch | None = None
        self.admin = None if config.admin_listen == OFF else self._admin_listener(environ)
        self.presence = Presence(self.state, bool(config.alerts), self.watch)
        self.state.warners.append(self.presence.alert_warnings)
        self._processor: Processor | None = None
        self.local = self._local_listener(envoy_proc) if config.local_listen else None
        self._listeners: list[Listener | LocalListener] = [
            each for each in (self.decisions, self.admin, self.local) if each
        ]
        services = [service for listener in self._listeners for service in listener.services]
        self.health = Health(self.state, services, config.require_database)
        meter.on_change = self.health.update
        self.decisions.bind(config.listen, config, certificates)
        if self.admin:
            self.admin.bind([config.admin_listen], config, certificates)
        if self.local:
            self.local.bind(config.local_listen, config)
        self.probes = (
            None if config.http_listen == OFF else ProbeServer(config.http_listen, self.health, self._metrics)
        )

        self._chores = [
            self.files.loop,
            self.files.listening,
            Loop("overrides", lambda: holder.end_overrides(meter.now())),
            Loop("journal", meter.keepers.tidy),
            Loop("upkeep", upkeep.step),
            keys.reading,
        ]
        if self.watch and (config.alerts or config.team_metrics):
            self._chores += self.watch.loops
        if self.admin and config.price_updates:
            self.price_updates = DailyUpdates(self.state, config.price_updates.url)
            self.state.warners.append(self.price_updates.warnings)
            self._chores.append(self.price_updates.loop)
        self._resolving = Loop("resolver", self.refresh)
        self._flushing = [
            meter.loop,
            self.presence.loop,
            keys.saving,
            sightings.saving,
            Loop("readings", readings.save, readings.save),
        ]
        if tracer := tracer_for(environ, self.state):
            self.engine.metering.tracer = tracer
            self._flushing.append(Loop("spans", tracer.make_spans, tracer.close))
        if self.decision_log:
            self._flushing.append(Loop("decision log", self.decision_log.flush, self.decision_log.close))

    def start(self) -> None:
        if self.probes:
            self.probes.start()
        # Before the first call is answered, so that a restart does not briefly forget what the database holds.
        self._resolving.start_after(self.refresh())
        self.state.meter.open()
        for loop in (*self._chores, *self._flushing):
            loop.start()
        for listener in self._listeners:
            listener.start(self.health)
        snapshot = self.state.holder.snapshot
        details = {
            "listen": self.decisions.addresses,
            "local_listen": self.local.addresses if self.local else OFF,
            "admin_listen": self.admin.addresses[0] if self.admin else OFF,
            "http_listen": self.probes.address if self.probes else OFF,
            "policies": snapshot.policy_count,
            "snapshot": snapshot.id,
            "version": __version__,
        }
        log.info("serving", extra=details)

    def refresh(self) -> float:
        """Read the database. Returns the seconds until the next read."""
        resolver = self.state.resolver
        was_failing, wait = resolver.failing, resolver.refresh()
        if not resolver.failing:
            self.state.sightings.read()
        if was_failing and not resolver.failing:
            self.state.meter.database_is_back()
        self.health.update()
        return wait

    def look_at_files(self) -> None:
        self.files.loop.wake()

    def stop(self) -> None:
        self.health.stop()
        time.sleep(self._config.drain_seconds)
        if self._processor:
            self._processor.finish()
        deadline = time.monotonic() + _STOP_SECONDS
        for stopped in [listener.stop() for listener in self._listeners]:
            stopped.wait()
        for loop in (*self._chores, self._resolving, *self._flushing):
            loop.stop()
        if self.probes:
            self.probes.stop()
        for loop in self._flushing:
            loop.join(deadline - time.monotonic())
            if loop.is_alive():
                log.error("the %s task did not finish its last write in time", loop.name)
        for listener in self._listeners:
            listener.release_threads()
        self.state.database.close()

    def _decision_listener(self, envoy: bool) -> Listener:
        listener = Listener(self._metrics, _ENVOY_REQUEST_BYTES) if envoy else Listener(self._metrics)
        database_calls = listener.lane("database calls", limits.DATABASE_THREADS, limits.DATABASE_BACKLOG)
        admissions = listener.lane(
            "admissions", threads=128, backlog=limits.MAX_ADMISSIONS - 128, needs_database=False
        )
        lanes = {Waiting.MAY_WAIT: admissions, Waiting.BLOCKS: database_calls}
        listener.router.add_methods(self.engine.methods, lanes, listener.streams)
        if envoy:
            from pdp.server.envoy.check import SERVICE, ExtAuthz

            handlers = ExtAuthz(self.engine, self._metrics, self._config.envoy, admissions).handlers()
            listener.router.add_handlers(SERVICE, handlers)
        return listener

    def _local_listener(self, envoy_proc: bool) -> "LocalListener":
        # Imported here, so that a sidecar without one does not hold it in memory.
        from pdp.server.local.listener import LocalListener

        listener = LocalListener(self.engine.methods, self._metrics)
        if envoy_proc:
            from pdp.server.envoy.processor import Processor

            config = self._config
            settings, providers = config.gateway.with_claims(config.envoy), upstreams(config.providers)
            self._processor = Processor(self.engine, self._metrics, settings, providers)
            listener.add(self._processor.stream())
        return listener

    def _admin_listener(self, environ: Mapping[str, str]) -> Listener:
        listener = Listener(self._metrics)
        config, budgets = self._config, Budgets(self.state)
        self.watch = Watch(self.state, budgets, config.alerts, environ)
        if config.team_metrics:
            self._metrics.registry.register(TeamMetrics(self.watch))
        sign_ins = SignIns(config.sign_in, config, environ, self.state) if config.sign_in else None
        tokens = Tokens(config.admin_tokens, environ, config.state_dir, sign_ins)
        service = AdminService(self.engine, tokens, budgets, self.watch)
        lane = listener.lane("admin calls", threads=4, backlog=124)
        # An export lasts as long as its reader likes.
        lanes = dict.fromkeys(dir(service), lane) | {"ExportUsage": listener.lane("exports", threads=8)}
        if sign_ins:  # They wait for the identity provider, and anyone who reaches the console can cause them.
            lanes |= dict.fromkeys(("StartSignIn", "FinishSignIn"), listener.lane("sign-ins", threads=8))
        listener.router.add("pdp.v1.AdminService", service, lanes, service.guard)
        return listener


def _check_envoy(config: Config) -> None:
    if beyond := [dimension for dimension in config.enforces if dimension not in _ENVOY_ENFORCES]:
        raise Invalid(
            f"--envoy cannot enforce {', '.join(beyond)}, because Envoy's filter never sees the response: "
            "use --envoy-proc, put `enforces: [modelAccess, rpm]` in the config file, "
            "or set PDP_ENFORCES=modelAccess,rpm"
        )


def _check_envoy_proc(config: Config) -> None:
    if not config.local_listen:
        raise Invalid("--envoy-proc serves on the local listener, which is off: give --local-listen unix:pdp.sock")


def _open_database(config: Config) -> Database:
    if not config.database:
        try:
            Path(config.state_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Invalid(f"the state folder {config.state_dir} cannot be made: {error.strerror}") from None
    return Database(
        config.database_url,
        admin=config.admin_listen != OFF,
        allow_privileged_role=config.allow_privileged_role,
    )
