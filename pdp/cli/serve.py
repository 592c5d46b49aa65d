"""pdp serve"""

import gc
import logging
import os
import signal
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from pdp.cli.output import ConfigFile
from pdp.settings import Settings, load_settings

if TYPE_CHECKING:
    from pdp.app import App

log = logging.getLogger(__name__)


def serve(
    context: Context,
    config: ConfigFile = None,
    policies: Annotated[
        list[str] | None, Option(metavar="PATH", help="A policy file or folder. Repeatable.")
    ] = None,
    allow_empty: Annotated[bool | None, Option("--allow-empty", help="Serve even if those hold no policy.")] = None,
    listen: Annotated[
        list[str] | None, Option(metavar="ADDRESS", help="HOST:PORT or unix:PATH. Repeatable. [127.0.0.1:50051]")
    ] = None,
    local_listen: Annotated[
        list[str] | None, Option(metavar="ADDRESS", help="Fast gRPC and JSON, without TLS. Repeatable. [off]")
    ] = None,
    admin_listen: Annotated[str | None, Option(metavar="ADDRESS", help="Or off. [127.0.0.1:50052]")] = None,
    http_listen: Annotated[
        str | None, Option(metavar="ADDRESS", help="Probes and metrics, or off. [127.0.0.1:9464]")
    ] = None,
    insecure: Annotated[bool | None, Option("--insecure", help="Listen off loopback without TLS.")] = None,
    tls_cert: Annotated[str | None, Option(metavar="FILE", help="The server's certificate chain.")] = None,
    tls_key: Annotated[str | None, Option(metavar="FILE", help="Its private key.")] = None,
    tls_client_ca: Annotated[
        str | None, Option(metavar="FILE", help="Require client certificates from this CA.")
    ] = None,
    state_dir: Annotated[str | None, Option(metavar="DIR", help="For SQLite and the admin token. [.pdp]")] = None,
    database: Annotated[str | None, Option(metavar="URL", help="sqlite:///PATH or postgresql://...")] = None,
    ttl: Annotated[str | None, Option(metavar="SECONDS", help="Until a database change is in force. [30]")] = None,
    require_database: Annotated[
        bool | None, Option("--require-database", help="Stay not ready until the database has been read.")
    ] = None,
    allow_privileged_role: Annotated[
        bool | None,
        Option("--allow-privileged-role", help="Accept a role with excess privileges, for development."),
    ] = None,
    drain_seconds: Annotated[
        str | None, Option(metavar="SECONDS", help="Keep answering after SIGTERM. [0]")
    ] = None,
    decision_log: Annotated[
        str | None, Option(metavar="PATH", help="Log decisions here; - is standard output.")
    ] = None,
    envoy: Annotated[bool, Option("--envoy", help="Also answer Envoy's ext_authz checks.")] = False,
    envoy_proc: Annotated[
        bool, Option("--envoy-proc", help="Serve Envoy's ext_proc filter on the local listener.")
    ] = False,
) -> None:
    """Run the sidecar. Flags win over PDP_* variables, then the config file."""
    signals = signal_pipe()
    # Until the sidecar serves there is nothing to flush.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    app = prepared(settings_of(context), envoy=envoy, envoy_proc=envoy_proc)
    start(app)
    while os.read(signals, 1)[0] == signal.SIGHUP:
        app.look_at_files()
    log.info("stopping")
    app.stop()
    # Python would wait for threads that a hung database still holds.
    os._exit(0)


def signal_pipe() -> int:
    """Each handled signal writes its number here. A handler runs only in the main thread, which may not wake."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGHUP, lambda *_: None)
    return signals


def settings_of(context: Context) -> Settings:
    # The server is imported only now, so that the other commands start without it and the database.
    from pdp.server import logs

    logs.configure()
    flags = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    return load_settings(context.params["config"], flags, os.environ)


def prepared(settings: Settings, *, envoy: bool = False, envoy_proc: bool = False) -> "App":
    from pdp.app import App
    from pdp.store.migrating_child import migrate_in_child

    app = App(settings, os.environ, envoy=envoy, envoy_proc=envoy_proc)
    migrate_in_child(app.state.database, settings.config.database_url)
    return app


def start(app: "App") -> None:
    """From here on, SIGTERM and SIGINT only write to the pipe."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    app.start()
    gc.freeze()
