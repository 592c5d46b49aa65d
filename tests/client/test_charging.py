"""Both clients against a real sidecar's prices, limits and journal."""

import pytest

from harness.policies import allow, policy, usd
from harness.sidecars import SidecarProcess
from harness.waiting import eventually
from pdp.client import ModelUsage, Refused
from pdp.v1 import meter_pb2

MODELS = {
    "small": {"price": {"input": 1, "output": 2, "cacheRead": 0.1, "cacheWrite": 1.25}},
    "advisor": {"price": {"input": 10, "output": 20, "serviceTiers": {"flex": {"input": 5, "output": 10}}}},
    "prod-chat": {"pricedAs": "claude-opus-4-6"},
}
POLICIES = [policy("ml", allow(*MODELS, "unknown"), usd(1), team="ml")]
CALL = {"team": "ml", "model": "small", "input_tokens": 100_000, "output_tokens": 64_000}


@pytest.fixture
def sidecar(start):
    return start(POLICIES, models=MODELS, localListen="127.0.0.1:0")


def budget_of(client):
    [limit] = client.standing(team="ml").limits
    assert (limit.unit, limit.value) == (meter_pb2.UNIT_MICRO_USD, 1_000_000)
    return limit


def test_each_model_is_charged_by_kind_of_token_and_by_tier(sidecar, connect):
    client = connect(sidecar.local_address)
    with client.metered(**CALL, other_models=[ModelUsage("advisor", input_tokens=1000)], want_limits=True) as usage:
        assert usage.admission.priced and usage.admission.reserved_micro_usd == 125_000 + 128_000 + 10_000
        assert [limit.value for limit in usage.admission.limits] == [1_000_000]
        client.extend(ticket=usage.admission.ticket)
        usage.input_tokens, usage.cache_read_tokens, usage.output_tokens = 10, 90_000, 500
        usage.other_models.append(ModelUsage("advisor", input_tokens=100, output_tokens=10, service_tier="flex"))
    sidecar.app.state.meter.flush()
    assert budget_of(client).used == 10 + 9000 + 1000 + 600
    assert sidecar.app.state.meter.open_tickets == 0


def test_settle_returns_the_charge_at_list_prices_once(sidecar, connect):
    client = connect(sidecar.address)
    ticket = client.admit(team="ml", model="prod-chat", input_tokens=1000, output_tokens=100).ticket
    assert [client.settle(ticket=ticket, input_tokens=1000, output_tokens=10) for _ in range(2)] == [5250, None]


def test_a_model_with_no_price_is_refused_only_under_a_budget(sidecar, connect):
    client = connect(sidecar.address)
    with pytest.raises(Refused, match="pricedAs") as refusal, client.metered(**CALL | {"model": "unknown"}):
        pytest.fail("the block ran")
    assert (refusal.value.admission.http_status, refusal.value.admission.reason) == (403, "unpriced")
    assert client.admit(**CALL | {"team": "other", "model": "unknown"})


def test_an_estimated_charge_is_corrected_once(sidecar, connect):
    client = connect(sidecar.address)
    with client.metered(**CALL) as usage:
        usage.output_tokens, usage.estimated, usage.reference = 1000, True, "resp_1"
    sidecar.app.state.meter.flush()
    assert budget_of(client).estimated == 2000
    assert [client.correct(reference="resp_1", output_tokens=7) for _ in range(2)] == [True, False]
    sidecar.app.state.meter.flush()
    assert (budget_of(client).used, budget_of(client).estimated) == (14, 0)


def test_standing_says_what_admit_would_and_takes_nothing(sidecar, connect):
    client = connect(sidecar.address)
    assert client.standing(**CALL)
    too_dear = client.standing(**CALL | {"output_tokens": 600_000})
    assert not too_dear and too_dear.admission.http_status == 402
    with client.metered(team="ml", model="small", kind="token_count"), client.metered(team="ml", kind="lookup"):
        assert sidecar.app.state.meter.open_tickets == 0


@pytest.mark.parametrize("connect", ["async"], indirect=True)
def test_a_call_that_ends_while_the_sidecar_is_dead_is_charged_its_real_cost(spawn, connect):
    first = spawn(POLICIES, models=MODELS, listen="unix:s")
    client = connect(first.address)
    with client.metered(**CALL) as usage:
        first.process.kill()
        first.process.wait()
        usage.output_tokens = 7
    second = SidecarProcess(first.folder / "pdp.yaml")
    try:
        eventually(lambda: budget_of(second.client).used)
        limit = budget_of(second.client)
        assert (limit.used, limit.estimated, limit.forfeited) == (14, 0, 0)
    finally:
        second.stop()
