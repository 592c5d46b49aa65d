"""The estimates of a call whose size is not fixed: the provider holds some context, or its output may be less."""

from collections.abc import Sequence

from pdp.core.errors import Invalid
from pdp.core.metering.calls import Estimate, Model, Request, Sizing, Usage, check_amount, estimate_of
from pdp.core.metering.charges import Pricing
from pdp.core.names import quoted
from pdp.units import Units

# For a model whose price does not give its context window. Few models take more.
USUAL_LARGEST_WINDOW = 1_048_576


def sized(
    request: Request,
    usages: Sequence[Usage],
    count_cache_reads: bool,
    context_tokens: int,
    context_unknown: bool,
    least_output_tokens: int | None,
) -> Request:
    """`usages` has the gateway's estimate for each of the request's models."""
    check_amount(context_tokens, "context_tokens")
    if (visible := usages[0].units) is None:
        raise Invalid("context_tokens, context_unknown and least_output_tokens need an estimate in kinds of tokens")
    most_output, most_context = visible["output_tokens"], context_tokens
    if context_unknown:
        price = request.models[0].price
        window = (price and price.context_window) or USUAL_LARGEST_WINDOW
        most_context = max(context_tokens, window - visible["input_tokens"])
    if least_output_tokens is None:
        least_output_tokens = most_output
    least_output = min(most_output, check_amount(least_output_tokens, "least_output_tokens"))

    def estimates(context: int, output: int) -> tuple[Estimate, ...]:
        """The first model and its fallbacks answer the same request. A tool's own model does not."""
        found = list(request.estimates)
        for at, (model, usage) in enumerate(zip(request.models, usages, strict=True)):
            if usage.units is not None and (at == 0 or model.fallback):
                units = usage.units + Units(input_tokens=context)
                if output < most_output:
                    units = units.replace(output_tokens=min(output, units["output_tokens"]))
                found[at] = estimate_for(model, usage._replace(units=units), count_cache_reads)._replace(
                    context=context
                )
        return tuple(found)

    sizing = Sizing(estimates, most_context, most_output, context_tokens, least_output)
    largest = estimates(most_context, most_output) if most_context else request.estimates
    caller, models, _, request_id, kind, wants_limits, lapse_after, _ = request
    return Request(caller, models, largest, request_id, kind, wants_limits, lapse_after, sizing)


def changed(
    request: Request, given: Sequence[Usage], pricing: Pricing
) -> tuple[Request, list[Usage], Estimate | None]:
    """An open call with the estimates of an Extend, those in the order of its models, and what is known to be used.

    A model or an amount that the Extend leaves out stays as it is.
    """
    by_name = {usage.model: usage for usage in given[1:]}
    if unknown := by_name.keys() - {model.name for model in request.models[1:]}:
        raise Invalid(f"other_models has {quoted(min(unknown))}, which the call was not admitted with")
    usages, estimates = [], []
    for at, (model, old) in enumerate(zip(request.models, request.estimates, strict=True)):
        usage = by_name.get(model.name, Usage()) if at else given[0]
        if old.tier and not usage.tier:
            usage = usage._replace(tier=old.tier)
        if usage.micro_usd is None and (usage.units is None or not model.price):
            price = None if usage.units is None else pricing.price_of(model, usage.terms)
            priced = estimate_of(usage, price, pricing.count_cache_reads) if price else old
            usage = usage._replace(micro_usd=priced.micro_usd)
        estimate = estimate_for(model, usage, pricing.count_cache_reads)
        usages.append(usage)
        is_in_tokens = usage.units is not None or usage.tokens is not None
        estimates.append(estimate if is_in_tokens else old._replace(micro_usd=estimate.micro_usd))
    known = None
    if reported := usages[0].reported:
        certain = Usage(units=reported, tier=usages[0].tier, reported=reported)
        known = estimate_for(request.models[0], certain, pricing.count_cache_reads)
        estimates[0] = estimates[0].at_least(known)
    return request._replace(estimates=tuple(estimates)), usages, known


def estimate_for(model: Model, usage: Usage, count_cache_reads: bool) -> Estimate:
    """What the provider has reported is reserved at its cost, and only the rest at the most that it may cost."""
    if model.free:
        usage = usage._replace(micro_usd=0)
    estimate = estimate_of(usage, model.price, count_cache_reads)
    if usage.reported and usage.micro_usd is None and (price := model.price):
        margin = price.dearest(usage.reported, usage.tier) - price.cost(usage.reported, usage.tier)
        return estimate._replace(micro_usd=max(0, estimate.micro_usd - margin))
    return estimate
