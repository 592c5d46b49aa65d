import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdp.core.prices import Price, Rates, Tokens


def rates(input, output, read=None, write=None, above=0):
    return Rates.in_dollars(*(rate and Decimal(rate) for rate in (input, read, write, output)), above)


PRICE = Price(
    (rates("3", "15", "0.3", "3.75"), rates("6", "22.5", "0.6", "7.5", above=200_000)),
    (("flex", (rates("1.5", "7.5"),)), ("priority", (rates("5", "30"),))),
)


@pytest.mark.parametrize(
    ("tokens", "tier", "micro_usd"),
    [
        (Tokens(), "", 0),
        (Tokens(output=10), "", 150),
        (Tokens(10, 90_000, 1000, 100), "", 30 + 27_000 + 3750 + 1500),
        (Tokens(cache_read=1), "", 1),
        (Tokens(cache_read=10), "", 3),
        (Tokens(200_000, output=10), "", 600_150),
        (Tokens(1, 200_000, output=10), "", 6 + 120_000 + 225),
        (Tokens(10, 10, 10, 10), "flex", 45 + 75),
        (Tokens(10, output=10), "PRIORITY", 350),
        (Tokens(10, output=10), "auto", 180),
    ],
)
def test_cost_is_exact_and_rounded_up_once(tokens, tier, micro_usd):
    assert PRICE.cost(tokens, tier) == micro_usd


def test_a_reservation_assumes_cache_writes_and_the_long_context_price_only_when_it_could_apply():
    assert PRICE.dearest(Tokens(1000, output=100)) == 3750 + 1500
    assert PRICE.dearest(Tokens(1000, output=100), "flex") == 3750 + 1500
    assert PRICE.dearest(Tokens(1000, output=100), "priority") == 5000 + 3000
    assert PRICE.dearest(Tokens(300_000)) == 2_250_000


sizes = st.integers(0, 300_000)
any_rates = st.builds(Rates, *[st.integers(0, 10**8)] * 4, st.just(0), st.none() | st.integers(0, 10**8))
scales = st.builds(lambda first, rest, above: (first, rest._replace(above=above + 1)), any_rates, any_rates, sizes)


@settings(derandomize=True, deadline=None)
@given(scales, scales, st.builds(Tokens, *[sizes] * 6), sizes, st.sampled_from(["", "priority"]))
def test_no_call_within_its_estimate_costs_more_than_was_reserved(standard, priority, used, slack, served):
    price = Price(standard, (("priority", priority),), web_search=10_000)
    estimate = used._replace(input=sum(used[:3]) + slack, cache_read=0, cache_write=0)
    assert price.cost(used, served) <= price.dearest(estimate, "priority")


def test_an_hours_cache_and_a_search_have_prices_of_their_own():
    price = Price((PRICE.standard[0]._replace(own_cache_write_1h=6_000_000),), web_search=10_000)
    assert price.cost(Tokens(cache_write=100, cache_write_1h=1000, web_searches=2)) == 375 + 6000 + 20_000
    assert price.dearest(Tokens(100, cache_write_1h=1000)) == 375 + 6000
    assert PRICE.cost(Tokens(cache_write_1h=1000, web_searches=2)) == 3750
    assert Price.from_json(json.loads(json.dumps(price))) == price
    assert list(price.lines()) == [
        "$3 input, $0.3 cache read, $3.75 cache write, $15 output, $6 one-hour cache write",
        "each web search: $0.01",
    ]


def test_a_price_survives_json():
    restored = Price.from_json(json.loads(json.dumps(PRICE)))
    assert restored == PRICE
    assert restored.cost(Tokens(1, 2, 3, 4), "flex") == PRICE.cost(Tokens(1, 2, 3, 4), "flex")


def test_a_model_is_free_only_if_every_rate_is_zero():
    free = rates("0", "0")
    assert Price((free, free._replace(above=10))).is_free
    assert not Price((free, rates("0", "1", above=10))).is_free
    assert not Price((free,), (("priority", (rates("1", "0"),)),)).is_free


def test_a_price_reads_as_dollars():
    assert list(PRICE.lines())[:3] == [
        "$3 input, $0.3 cache read, $3.75 cache write, $15 output",
        "prompts over 200,000 tokens: $6 input, $0.6 cache read, $7.5 cache write, $22.5 output",
        "flex tier: $1.5 input, $1.5 cache read, $1.5 cache write, $7.5 output",
    ]
