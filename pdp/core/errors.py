"""Failures whose text is fit to show. The server maps them to statuses, the CLI to exit codes."""

from collections.abc import Iterable


class PdpError(Exception):
    """A failure whose message names its cause and holds no secret."""


class Invalid(PdpError, ValueError):
    """Bad input. It is a ValueError so that schema validators can raise it too."""


class NotFound(PdpError):
    pass


class AlreadyExists(PdpError):
    pass


class Stale(PdpError):
    """Someone else changed the thing first."""


class Unauthenticated(PdpError):
    pass


class Forbidden(PdpError):
    pass


class Exhausted(PdpError):
    """A bounded queue or table is full."""


class Unavailable(PdpError):
    """The database cannot answer."""


class ContractBroken(Unavailable):
    """The database answers, but is not the one this version was written for."""

    def __init__(self, findings: Iterable[str]) -> None:
        self.findings = tuple(findings)
        super().__init__("the database breaks its contract: " + "; ".join(self.findings))
