"""What a call may use, or used."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypedDict

from pdp.client.answers import Admission
from pdp.units import FIELDS, UNITS, Units
from pdp.v1.meter_pb2 import Price


class Amounts(TypedDict, total=False):
    """With any unit and no `micro_usd`, the sidecar prices the call. `tokens` defaults to the sum of the tokens."""

    tokens: int | None
    micro_usd: int | None
    # Neither read from a cache nor written to one. In an estimate, all input.
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    # Not part of `cache_write_tokens`. In an estimate, the input that may be written for an hour.
    cache_write_1h_tokens: int | None
    web_searches: int | None
    # Any unit by its name, such as {"audio_seconds": 600}.
    units: Mapping[str, int] | None
    # What the provider's answer says that the call cost.
    stated_usd: float | None


@dataclass(slots=True, kw_only=True)
class _Used:
    """The fields of `Amounts`, and what else decides their price."""

    tokens: int | None = None
    micro_usd: int | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    web_searches: int | None = None
    units: Mapping[str, int] | None = None
    stated_usd: float | None = None
    service_tier: str = ""
    provider: str = ""
    region: str = ""
    price: Price | None = None
    answered_model: str = ""

    def __setattr__(self, name: str, value: Any) -> None:
        # Here, because an amount that Settle refuses would leave the ticket open.
        if value is not None and (name in FIELDS or name in ("tokens", "micro_usd")):
            _check_count(name, value)
        elif value and name == "units":
            for unit, count in value.items():
                if unit not in UNITS:
                    raise ValueError(f"there is no unit {unit!r}")
                _check_count(unit, count)
        object.__setattr__(self, name, value)

    def amounts(self) -> Any:
        return {name: getattr(self, name) for name in Amounts.__optional_keys__}

    def terms(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("service_tier", "provider", "region", "price", "answered_model")
        }


@dataclass(slots=True)
class ModelUsage(_Used):
    """One of a request's further models: a fallback, or a tool's."""

    model: str
    _: KW_ONLY
    # In `admit`: it runs in place of the request's model, not beside it.
    fallback: bool = False


@dataclass(slots=True)
class Metered(_Used):
    """Set what the request really used, as for `settle`. If nothing is set, the estimate is charged."""

    admission: Admission
    _: KW_ONLY
    other_models: list[ModelUsage] = field(default_factory=list)
    estimated: bool = False
    reference: str = ""
    reported: Units | None = None
    error_type: str = ""

    def settlement(self) -> dict[str, Any]:
        """The arguments of `settle`."""
        names = "other_models", "estimated", "reference", "reported", "error_type"
        details = {name: getattr(self, name) for name in names}
        return {"ticket": self.admission.ticket, **details, **self.terms(), **self.amounts()}


def _check_count(name: str, count: object) -> None:
    if type(count) is not int or count < 0:
        raise ValueError(f"{name} must be a whole number, 0 or more, not {count!r}")
