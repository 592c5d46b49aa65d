"""Connections to SQLite and PostgreSQL, and their failures in words that are safe to show."""

import re
import sqlite3
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from pdp.core.errors import Invalid

SCHEMA = "pdp"
_CONNECT_SECONDS = 3

# psycopg would take these for Python objects of its own.
_DRIVER_ARGUMENTS = {"conninfo", "context", "cursor_factory", "row_factory"}
# Serialization failure, deadlock, lock timeout, and two writers inserting one key.
_CONFLICT_STATES = {"40001", "40P01", "55P03", "23505"}
# The first sign that a failure's text holds decides.
_CONNECTION_FAULTS = {
    "root certificate file": "there is no CA to check its certificate with; give the URL's sslrootcert a file",
    "does not support ssl": "the server does not offer TLS, which the URL's sslmode requires",
    "bad value": "the URL has an option that is not valid",
    "authentication failed": "the password was refused",
    "no password supplied": "a password is needed",
    "pg_hba.conf": "the server does not accept this client",
    "does not exist": "the database or role does not exist",
    "permission denied": "the role may not connect to this database",
    "too many": "the server has too many connections",
    "remaining connection slots": "the server has too many connections",
    "refused": "the connection was refused",
    "timeout": "it did not answer in time",
    "resolve host": "its host name is unknown",
    "certificate": "its certificate was not accepted",
    "invalid": "the URL has an option that is not valid",
}


def parse_url(text: str) -> URL:
    # The rest is a path as it stands, which may hold a ? or a %.
    if text.startswith("sqlite:///") and (path := text.removeprefix("sqlite:///")) not in ("", ":memory:"):
        return URL.create("sqlite", database=path)
    if re.search(r"://[^:/]*:[^@]*@.*@", text):
        # The password's tail would be taken for the host, and sent to a name server.
        raise Invalid("the database URL has a second @; write an @ in a password as %40")
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is not None and url.drivername in ("postgresql", "postgres"):
        # At a NUL, libpq would drop the options after it, such as the port and sslmode.
        if "%00" in text or _DRIVER_ARGUMENTS & url.query.keys():
            raise Invalid("the database URL has an option that is not valid")
        return url.set(drivername="postgresql+psycopg")
    # Without the text, which may hold a password.
    raise Invalid("database must be a URL like sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME")


def open_engine(url: URL, patient: bool = False) -> Engine:
    """Connects lazily. A patient engine, for migrations, waits as long as a statement takes."""
    pool = {"pool_size": 4, "max_overflow": 12, "pool_timeout": _CONNECT_SECONDS, "hide_parameters": True}
    if url.drivername == "sqlite":
        waiting = {"isolation_level": None, "timeout": 60 if patient else 1}
        engine = create_engine(url, connect_args=waiting, **pool)
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    # No prepared statements, so that a transaction pooler can stand in between.
    arguments = {"prepare_threshold": None, "autocommit": False, "client_encoding": "utf8"}
    defaults = {"connect_timeout": str(_CONNECT_SECONDS), "application_name": "pdp"}
    try:
        engine = create_engine(
            url.set(query={**defaults, **url.query}), connect_args=arguments, pool_pre_ping=True, **pool
        )
    except ArgumentError:
        raise Invalid("the database URL has an option that is not valid") from None
    if not patient:
        event.listen(engine, "do_connect", _connect_with_deadline)
    return engine


def is_conflict(error: SQLAlchemyError) -> bool:
    """Whether trying the transaction again can help."""
    cause = getattr(error, "orig", None)
    if isinstance(cause, sqlite3.Error):
        return getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    return getattr(cause, "sqlstate", None) in _CONFLICT_STATES


def describe(error: SQLAlchemyError) -> str:
    """The cause, with no SQL, host or credential."""
    cause = getattr(error, "orig", None)
    if isinstance(error, PoolTimeout):
        return "every connection is busy"
    if isinstance(cause, sqlite3.Error):
        return str(cause).partition(":")[0]
    if state := getattr(cause, "sqlstate", None):
        return f"{type(cause).__name__} (SQLSTATE {state})"
    text = f"{type(cause).__name__} {cause}".lower()
    return next((words for sign, words in _CONNECTION_FAULTS.items() if sign in text), "the connection failed")


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _connect_with_deadline(_dialect: object, _record: object, args: Any, parameters: Any) -> Any:
    from pdp.store.deadline import DeadlineConnection  # A sidecar on SQLite never loads psycopg.

    return DeadlineConnection.connect(*args, **parameters)
