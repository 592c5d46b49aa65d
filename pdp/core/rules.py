"""Policies after parsing. Named tuples, because 200,000 of them are held and sent between processes."""

from enum import StrEnum
from typing import NamedTuple

from pdp.core.counters import Unit, Window

INT64_MAX = 2**63 - 1
MICRO_PER_MILLI = 1000
MAX_MILLI_USD = INT64_MAX // MICRO_PER_MILLI
DEFAULT_RENEW_SECONDS = 10.0


class Dimension(StrEnum):
    """What a gateway can enforce."""

    MODEL_ACCESS = "modelAccess"
    RPM = "rpm"
    TPM = "tpm"
    TOKENS_PER_DAY = "tokensPerDay"
    BUDGET = "budget"
    USAGE_CAP = "usageCap"
    SCOPED_LIMITS = "scopedLimits"
    CONCURRENCY = "concurrency"


class Subject(NamedTuple):
    """Whom rules bind: a team, a user, a user within a team, or a group. With no field set, everyone."""

    team: str = ""
    user: str = ""
    group: str = ""


EVERYONE = Subject()


class Per(StrEnum):
    """Whether a subject shares one counter, or each of its teams or users has its own."""

    ALL = "all"
    TEAM = "team"
    USER = "user"


class AccessRule(NamedTuple):
    name: str
    line: int
    # Empty in a rule that only denies.
    allow: tuple[str, ...]
    deny: tuple[str, ...] = ()
    default: bool = False


class LimitRule(NamedTuple):
    """What a rule says about one unit in one window. Money is in micro-USD."""

    name: str
    line: int
    unit: Unit
    window: Window
    # Zero is `unlimited`.
    value: int
    blocks: bool
    fails_closed: bool
    grant: int = 0
    renew_seconds: float = DEFAULT_RENEW_SECONDS
    per: Per = Per.ALL
    # As written. Empty is every model.
    models: tuple[str, ...] = ()
    default: bool = False
    admin_contact: str = ""


class Policy(NamedTuple):
    name: str
    # Like the group, either is empty when the subject does not name it.
    team: str
    user: str
    access: tuple[AccessRule, ...]
    limits: tuple[LimitRule, ...]
    file: str
    line: int
    # Of what the policy decides, not of where it stands, so that moving it keeps the snapshot id.
    digest: int
    group: str = ""
    group_line: int = 0

    @property
    def subject(self) -> Subject:
        return Subject(self.team, self.user, self.group)


def location(file: str, line: int) -> str:
    """JSON files have no line numbers. A file's name may hold anything, so it is escaped if need be."""
    file = file if file.isprintable() else repr(file)
    return f"{file}:{line}" if line else file
