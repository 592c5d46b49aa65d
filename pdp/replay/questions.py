"""From a line of the log back to the question that it records."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf.json_format import Parse, ParseError

from pdp.core.errors import Invalid
from pdp.core.metering.calls import Request, Usage, usage_of
from pdp.core.metering.sizing import sized
from pdp.core.prices import Price, Terms
from pdp.core.snapshot import Snapshot
from pdp.core.tags import Tags
from pdp.engine import meter_wire
from pdp.engine.records import DecisionRecord
from pdp.engine.terms import terms_from
from pdp.v1 import decision_pb2, meter_pb2

_AMOUNTS = set(meter_pb2.Usage.DESCRIPTOR.fields_by_name)
# Envoy's ext_authz, which never sees a response.
_NEVER_SETTLES = "Check"


class Shape(NamedTuple):
    """A question without its amounts. Most of the work of answering it is the same for all of one shape."""

    team: str
    user: str
    groups: tuple[str, ...]
    key_allow: tuple[str, ...] | None
    tags: Tags
    client_tags: Tags
    session: str
    stands_for: tuple[tuple[str, tuple[str, ...]], ...]
    # As it was asked for, since the new config may resolve it differently.
    model: str
    # The rest are of an Admit.
    kind: str = ""
    free: bool = False
    unpriced: bool = False
    settles: bool = False
    # For each model: its resolved name, whether the sidecar is to price it, and the price.
    models: tuple[tuple[str, bool, Price | None], ...] = ()
    fallbacks: tuple[bool, ...] = ()
    provider: str = ""

    def caller(self) -> decision_pb2.Caller:
        key = None if self.key_allow is None else decision_pb2.ModelList(models=self.key_allow)
        return decision_pb2.Caller(
            team=self.team,
            user=self.user,
            groups=self.groups,
            key_allow=key,
            tags=dict(self.tags),
            client_tags=dict(self.client_tags),
            session=self.session,
        )

    def model_lists(self) -> dict[str, decision_pb2.ModelList]:
        return {name: decision_pb2.ModelList(models=models) for name, models in self.stands_for}

    def request(self, snapshot: Snapshot) -> Request:
        """With estimates of zero."""
        usages = [meter_pb2.Usage(input_tokens=0 if priced else None) for _, priced, _ in self.models]
        others = zip(self.models[1:], usages[1:], self.fallbacks, strict=True)
        asked = meter_pb2.AdmitRequest(
            caller=self.caller(),
            model=self.model,
            stands_for=self.model_lists(),
            estimate=usages[0] if usages else None,
            other_models=[meter_pb2.ModelUsage(model=m[0], usage=usage, fallback=is_) for m, usage, is_ in others],
            kind=meter_pb2.CallKind.Value(f"CALL_KIND_{self.kind.upper() or 'UNSPECIFIED'}"),
            provider=self.provider,
            free=self.free,
            unpriced=self.unpriced,
        )
        prices = {name: price for name, priced, price in self.models if priced}
        return meter_wire.whole_request_of(snapshot, asked, lambda usage: prices[usage.model], self.settles)


def of_allows(line: DecisionRecord) -> tuple[Any, ...]:
    """The fields of its Shape. A plain tuple is quicker to make."""
    get = line.get
    key_allow = tuple(line["key_allow"]) if "key_allow" in line else None
    model = get("asked_model") or get("model", "")  # A line with no `format` has only one name.
    tags = tuple(line["tags"].items()) if "tags" in line else ()
    client_tags = tuple(line["client_tags"].items()) if "client_tags" in line else ()
    names = tuple((name, tuple(each)) for name, each in line["stands_for"].items()) if "stands_for" in line else ()
    team, user, groups = get("team", ""), get("user", ""), tuple(line.get("groups", ()))
    return team, user, groups, key_allow, tags, client_tags, get("session", ""), names, model


def of_admit(
    line: DecisionRecord, aliases: Mapping[str, str], price_of: Callable[[Usage], Price | None]
) -> tuple[tuple[Any, ...], list[Usage]]:
    """The fields of its Shape, and an estimate for each model."""
    get, asked = line.get, of_allows(line)
    # A log with no `format` has no usage. Uncorrected, its estimates would spend a limit many times too fast.
    knows_usage = "format" in line
    amounts = line["estimate"] if knows_usage else {}
    for name in line.get("estimate_omits", ()):
        amounts.pop(name, None)
    kind, model = get("kind", ""), aliases.get(asked[-1], asked[-1])
    estimates = [] if kind == "lookup" else _usages(line, amounts, model, aliases)
    models: tuple[tuple[str, bool, Price | None], ...] = ()
    for each in estimates:
        is_priced = each.micro_usd is None and each.units is not None
        models += ((each.model, is_priced, price_of(each) if is_priced else None),)
    fallbacks = tuple(bool(other.get("fallback")) for other in line["other_models"]) if len(estimates) > 1 else ()
    settles = knows_usage and line["method"] != _NEVER_SETTLES
    rest = kind, get("free", False), get("unpriced", False), settles, models, fallbacks, get("provider", "")
    return asked + rest, estimates


def used_of(line: DecisionRecord, aliases: Mapping[str, str]) -> list[Usage]:
    """Of a Settle or a Correct. For an Extend, its estimates."""
    usages = _usages(line, line.get("used") or line.get("estimate", {}), "", aliases)
    if "reported" in line:
        usages[0] = usages[0]._replace(reported=_usage(line["reported"], "", "", usages[0].terms).units)
    return usages


def sized_as(line: DecisionRecord, request: Request, usages: list[Usage], count_cache_reads: bool) -> Request:
    sizes = line.get("context_tokens", 0), line.get("context_unknown", False), line.get("least_output_tokens")
    return request if sizes == (0, False, None) else sized(request, usages, count_cache_reads, *sizes)


def _usages(line: DecisionRecord, amounts: dict[str, Any], model: str, aliases: Mapping[str, str]) -> list[Usage]:
    usages = [_usage(amounts, model, line.get("service_tier", ""), terms := _terms(line))]
    for other in line.get("other_models", ()):
        name = aliases.get(other["model"], other["model"])
        usages.append(
            _usage(other.get("usage", {}), name, other.get("service_tier", ""), _terms(other).beside(terms))
        )
    return usages


def _usage(amounts: dict[str, Any], model: str, tier: str, terms: Terms) -> Usage:
    if not _AMOUNTS.issuperset(amounts):
        raise Invalid("not an amount of usage")
    return usage_of(amounts.copy(), "usage", model, tier, terms)


def _terms(fields: Mapping[str, Any]) -> Terms:
    get = fields.get
    price = _price_message(json.dumps(fields["price"])) if "price" in fields else b""
    return terms_from(get("provider", ""), get("region", ""), price, get("answered_model", ""))


@lru_cache(1024)
def _price_message(text: str) -> bytes:
    try:
        return Parse(text, meter_pb2.Price()).SerializeToString(deterministic=True)
    except ParseError:
        raise Invalid("not a price") from None
