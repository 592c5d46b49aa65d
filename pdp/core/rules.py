"""Policies after parsing. Named tuples, because 200,000 of them are held and sent between processes."""

from enum import StrEnum
from typing import NamedTuple

from pdp.core.counters import dollars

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


class AccessRule(NamedTuple):
    name: str
    line: int
    allow: tuple[str, ...]


class LimitRule(NamedTuple):
    """One dimension of a `rate` or `budget` rule. Budgets and their grants are in micro-USD."""

    name: str
    line: int
    dimension: Dimension
    value: int
    blocks: bool
    fails_closed: bool
    grant: int = 0
    renew_seconds: float = DEFAULT_RENEW_SECONDS


class Policy(NamedTuple):
    name: str
    # Either is empty when the subject does not name it.
    team: str
    user: str
    access: tuple[AccessRule, ...]
    limits: tuple[LimitRule, ...]
    file: str
    line: int
    # Of what the policy decides, not of where it stands, so that moving it keeps the snapshot id.
    digest: int


def location(file: str, line: int) -> str:
    """JSON files have no line numbers. A file's name may hold anything, so it is escaped if need be."""
    file = file if file.isprintable() else repr(file)
    return f"{file}:{line}" if line else file


def amount(dimension: Dimension, value: int) -> str:
    """A limit's value as people read it."""
    return dollars(value) if dimension is Dimension.BUDGET else f"{value:,}"
