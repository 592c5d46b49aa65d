"""Database URLs. No message repeats a URL's text, which may hold a password."""

import re
from urllib.parse import parse_qsl, quote, unquote

from sqlalchemy import URL

from pdp.core.errors import Invalid

# Wider than libpq's own grammar: a password may hold a bare / or ?, and a user's name an @.
_POSTGRES = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<servers>[^/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
# An @ in one of these does not end a password.
_TEXT_OPTION = re.compile(r"[?&](user|password|host|dbname|application_name|options|passfile|ssl[a-z]+)=[^&]*")
# pdp gives psycopg these itself.
_IGNORED = ("prepare_threshold", "autocommit")
_BAD_OPTION = "the database URL has an option that is not valid"


def parse_url(text: str) -> URL:
    """For PostgreSQL, the result's query holds all of libpq's parameters."""
    # The rest is a path as it stands, which may hold a ? or a %.
    if text.startswith("sqlite:///") and (path := text.removeprefix("sqlite:///")) not in ("", ":memory:"):
        return URL.create("sqlite", database=path)
    if not (parts := _POSTGRES.fullmatch(_TEXT_OPTION.sub(lambda it: it[0].replace("@", "%40"), text.strip()))):
        raise Invalid("database must be a URL like sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME")
    if parts["password"] is not None and "@" in parts.string[parts.start("servers") :]:
        # The password's tail would be taken for the host, and sent to a name server.
        raise Invalid("the database URL has a second @; write an @ in a password as %40")
    if "%00" in text or "\0" in text:
        # At a NUL, libpq would drop the options after it, such as the port and sslmode.
        raise Invalid(_BAD_OPTION)
    named = {name: unquote(parts[name]) for name in ("user", "password", "dbname") if parts[name]}
    parameters = named | _servers(parts["servers"]) | _options(parts["query"] or "")
    if not re.fullmatch(r"[0-9]{0,5}(,[0-9]{0,5})*", parameters.get("port", "")):
        raise Invalid("the database URL has a port that is not valid")
    return URL.create("postgresql+psycopg", query=parameters)


def _servers(servers: str) -> dict[str, str]:
    return _read_by_libpq(servers, "the database URL has a host that is not valid")


def _options(query: str) -> dict[str, str]:
    # As in libpq, a + is itself; but `options` is a list of flags, which form encoding separates with one.
    pairs = parse_qsl(re.sub(r"(^|&)(?!options=)[^&]+", lambda it: it[0].replace("+", "%2B"), query))
    encoded = "&".join(f"{quote(name)}={quote(value)}" for name, value in pairs if name not in _IGNORED)
    options = _read_by_libpq(f"/?{encoded}", _BAD_OPTION)
    # SQLAlchemy's way to list servers: ?host=a:5432&host=b:5432
    hosts = [value for name, value in pairs if name == "host"]
    if len(hosts) > 1 or re.fullmatch(r"[\w.-]+:[0-9]+", options.get("host", "")):
        options |= _servers(",".join(quote(host, safe=":") for host in hosts))
    return options


def _read_by_libpq(part: str, fault: str) -> dict[str, str]:
    from psycopg import ProgrammingError  # A sidecar on SQLite never loads psycopg.
    from psycopg.conninfo import conninfo_to_dict

    try:
        return {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{part}").items()}
    except (ProgrammingError, UnicodeError):
        raise Invalid(fault) from None
