"""What a call may use, or used."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypedDict

from pdp.client.answers import Admission


class Amounts(TypedDict, total=False):
    """With kinds of tokens and no `micro_usd`, the sidecar prices the call. `tokens` defaults to their sum."""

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


class _Counted:
    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> None:
        # Here, because an amount that Settle refuses would leave the ticket open.
        if name in Amounts.__optional_keys__ and not (value is None or (type(value) is int and value >= 0)):
            raise ValueError(f"{name} must be a whole number, 0 or more, not {value!r}")
        object.__setattr__(self, name, value)

    def amounts(self) -> Any:
        return {name: getattr(self, name) for name in Amounts.__optional_keys__}


@dataclass(slots=True)
class ModelUsage(_Counted):
    """One of a request's further models: a fallback, or a tool's."""

    model: str
    _: KW_ONLY
    tokens: int | None = None
    micro_usd: int | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    web_searches: int | None = None
    service_tier: str = ""
    # In `admit`: it runs in place of the request's model, not beside it.
    fallback: bool = False


@dataclass(slots=True)
class Metered(_Counted):
    """Set what the request really used, as for `settle`. If nothing is set, the estimate is charged."""

    admission: Admission
    tokens: int | None = None
    micro_usd: int | None = None
    _: KW_ONLY
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    web_searches: int | None = None
    other_models: list[ModelUsage] = field(default_factory=list)
    service_tier: str = ""
    estimated: bool = False
    reference: str = ""

    def settlement(self) -> dict[str, Any]:
        """The arguments of `settle`."""
        details = {name: getattr(self, name) for name in ("other_models", "service_tier", "estimated", "reference")}
        return {"ticket": self.admission.ticket, **details, **self.amounts()}
