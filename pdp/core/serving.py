"""The catalog of serving settings: the only numbers that the database may override."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from pdp.core.errors import Invalid
from pdp.core.names import quoted, suggestion

EXPORT_FORMAT = 1
MAX_IMPORT_BYTES = 64 * 1024


class Serving(NamedTuple):
    max_batch_size: int = 1000
    reading_trust_seconds: int = 10_800
    undated_reading_seconds: int = 3600
    decision_log_percent: int = 100
    budget_warn_percent: int = 80


class Setting(NamedTuple):
    minimum: int
    maximum: int
    description: str


CATALOG = {
    "max_batch_size": Setting(1, 10_000, "Most questions in one Decide call"),
    "reading_trust_seconds": Setting(60, 604_800, "Longest that a reading with a reset time counts"),
    "undated_reading_seconds": Setting(60, 86_400, "How long a reading with no reset time counts"),
    "decision_log_percent": Setting(0, 100, "Share of allowed decisions that is logged; denials always are"),
    "budget_warn_percent": Setting(1, 100, "Share of a budget past which Admit adds a warning"),
}


def check_setting_name(name: str) -> str:
    if name not in CATALOG:
        raise Invalid(f"{quoted(name)} is not a serving setting{suggestion(name, CATALOG)}")
    return name


def check_overrides(overrides: Mapping[str, object]) -> dict[str, int]:
    checked = {}
    for name, value in sorted(overrides.items()):
        minimum, maximum, _ = CATALOG[check_setting_name(name)]
        if type(value) is not int or not minimum <= value <= maximum:
            raise Invalid(f"{name} must be a whole number from {minimum} to {maximum}")
        checked[name] = value
    return checked


def preview_digest(overrides: Mapping[str, int], baseline: Serving, active_revision: int) -> str:
    covered = {"overrides": overrides, "baseline": baseline._asdict(), "revision": active_revision}
    return sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def export_document(overrides: Mapping[str, int], secret_slots: Iterable[str]) -> str:
    document = {"format": EXPORT_FORMAT, "overrides": overrides, "secretSlots": sorted(secret_slots)}
    return json.dumps(document, indent=2, sort_keys=True)


def import_document(text: str) -> dict[str, int]:
    """The overrides in an export. Its secret slots only tell a person what else to carry over."""
    if len(text.encode()) > MAX_IMPORT_BYTES:
        raise Invalid(f"the import is larger than the limit of {MAX_IMPORT_BYTES // 1024} KiB")
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats, parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the import cannot be read as JSON: {error}") from None
    if not isinstance(document, dict) or "format" not in document:
        raise Invalid('the import has no "format", so it is not an export of the serving configuration')
    if type(document["format"]) is not int or document["format"] < 1:
        raise Invalid(f'the import\'s "format" must be a whole number without quotes, such as {EXPORT_FORMAT}')
    if document["format"] > EXPORT_FORMAT:
        raise Invalid(f"the import has a newer format than {EXPORT_FORMAT}, the newest that this version reads")
    if unknown := document.keys() - {"format", "overrides", "secretSlots"}:
        raise Invalid(f"the import has the unknown key {quoted(min(unknown))}")
    if not isinstance(document.get("overrides"), dict):
        raise Invalid('the import needs an "overrides" object')
    return check_overrides(document["overrides"])


def _number(text: str) -> float:
    """Some tools write 500 as 500.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise Invalid(f"{quoted(key)} is given twice")
        mapping[key] = value
    return mapping
