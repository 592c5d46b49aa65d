"""What a call is charged: the order of the sources, providers, tiers, regions and usage that cannot be true."""

import pytest

from harness.policies import policy, usd
from harness.sidecars import status
from pdp.client import Client, Units
from pdp.policy.problems import FilesRefused
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import StatusRequest
from tests.support.admin import sql

CALL = {"input_tokens": 8000, "output_tokens": 1000}
MODELS = {
    "ours": {"price": {"input": 1, "output": 2}},
    "claude-haiku-4-5": {"price": {"input": 0.5, "output": 1}},
    "prod-chat": {"pricedAs": "gpt-5"},
}


class Till:
    def __init__(self, sidecar):
        self.sidecar = sidecar

    def admit(self, model, team="research", estimate=CALL, **fields):
        request = pb.AdmitRequest(caller={"team": team}, model=model, estimate=estimate, **fields)
        return self.sidecar.meter.Admit(request)

    def charge(self, model, used=CALL, admit=None, **fields):
        admission = self.admit(model, **admit or {})
        assert admission.allowed, admission.message
        return self.sidecar.meter.Settle(pb.SettleRequest(ticket=admission.ticket, used=used, **fields)).micro_usd

    def records(self, columns):
        assert self.sidecar.app.state.meter.flush()
        database = f"sqlite:///{self.sidecar.folder}/state/pdp.db"
        return sql(database, f"SELECT {columns} FROM usage_records ORDER BY model, provider")


@pytest.fixture
def open_till(start, clock):
    return lambda **config: Till(
        start([policy("p", usd(1000), team="research")], clock=clock, models=MODELS, **config)
    )


@pytest.fixture
def till(open_till):
    return open_till()


def gateways(unless_listed=False, **rates):
    return {
        "rates": [{"usd_per_unit": {"input_tokens": 3e-6, "output_tokens": 6e-6, **rates}}],
        "unless_listed": unless_listed,
    }


def test_the_config_comes_first_then_a_stated_cost_then_the_gateways_price_then_the_list(till):
    stated, router = CALL | {"stated_usd": 0.0421}, {"provider": "openrouter.ai"}
    assert till.charge("ours", stated, router | {"price": gateways()}) == 10_000
    assert till.charge("openai/gpt-5", stated, router | {"price": gateways()}) == 42_100
    assert till.charge("gpt-5", admit={"price": gateways()}) == 30_000
    assert till.charge("gpt-5", admit={"price": gateways(unless_listed=True)}) == 20_000
    assert till.charge("gpt-5.9", admit={"price": gateways(unless_listed=True)}) == 30_000
    assert till.records("sum(estimated_micro_usd)") == [(0,)]


def test_a_model_of_ones_own_takes_no_public_price_by_how_its_name_begins(till):
    for model in ("claude-opus-4-5-acme", "deepseek-r1-distill-llama-70b", "gemini-2.0-flash-support"):
        for provider in ("", "ours"):
            assert "has no price" in till.admit(model, provider=provider).message
    # What a maker serves is that maker's, and so are its usual endings.
    assert till.charge("claude-opus-4-5-acme", admit={"provider": "anthropic"}) == till.charge("claude-opus-4-5")
    assert till.charge("gemini-3.1-pro-preview-customtools") == till.charge("gemini-3.1-pro-preview")
    assert till.charge("omni-moderation-latest") == 0


def test_a_gateways_own_name_for_a_model_is_priced_as_what_it_stands_for(open_till):
    till = open_till(providers={"openai": {"discountPercent": 15}})

    def charge(model, listed_as, price):
        terms = {"provider": "openai", "price": price | {"listed_as": listed_as}}
        cost = till.charge(model, admit=terms)
        assert cost == till.charge(model, admit=terms, **terms)
        return cost

    assert charge("smart", "gpt-5", gateways(unless_listed=True)) == charge("smart", "gpt-5", {}) == 17_000
    assert charge("smart", "unheard-of", gateways(unless_listed=True)) == 25_500
    assert charge("smart", "ours", {}) == charge("ours", "gpt-5", {}) == 10_000
    assert charge("gpt-5", "unheard-of", {}) == 17_000


def test_the_configs_price_holds_for_a_dated_version_and_whatever_answers(till):
    assert till.charge("claude-haiku-4-5-20251001") == till.charge("Claude-Haiku-4-5[1m]") == 5000
    assert till.charge("ours", answered_model="gpt-5") == 10_000
    assert till.charge("prod-chat", admit={"provider": "my-proxy"}, answered_model="gpt-5-nano") == 20_000
    assert till.records("sum(estimated_micro_usd)") == [(0,)]


def test_only_a_provider_that_bills_what_it_states_is_believed(till):
    stated = CALL | {"stated_usd": 0}
    assert till.charge("gpt-5", stated, {"provider": "openai"}) == 20_000
    assert till.charge("openrouter/openai/gpt-5", stated) == 20_000
    assert till.charge("grok-4.3", CALL | {"stated_usd": 1e-7}, {"provider": "api.x.ai"}) == 1


def test_where_the_cost_is_stated_a_model_with_no_price_reserves_the_fallback_rate(till):
    assert till.admit("acme/wizard").http_status == till.admit("openrouter/acme/wizard").http_status == 403
    assert till.admit("acme/wizard", provider="openrouter").reserved_micro_usd == 8000 * 15 + 1000 * 75
    assert till.charge("acme/wizard", {"stated_usd": 0.5}, {"provider": "openrouter"}) == 500_000
    assert till.charge("acme/wizard", admit={"provider": "openrouter"}) == 195_000
    assert till.records("micro_usd, estimated_micro_usd") == [(695_000, 195_000)]


def test_a_picture_from_a_router_is_not_reserved_at_the_price_of_text(till):
    picture = {"provider": "openrouter", "estimate": {"output_tokens": 6000, "units": {"output_images": 1}}}
    assert till.admit("openai/gpt-5", **picture).reserved_micro_usd == 6000 * 75
    assert till.charge("openai/gpt-5", {"stated_usd": 0.03}, picture) == 30_000


def test_the_provider_is_part_of_the_price_and_of_the_record(till):
    assert till.charge("gpt-oss-120b", admit={"provider": "api.cerebras.ai"}) == 8000 * 0.35 + 1000 * 0.75
    groq = till.charge("openai/gpt-oss-120b", admit={"provider": "groq"})
    assert groq == till.charge("openai/gpt-oss-120b", admit={"provider": "openrouter"}, provider="API.groq.com:443")
    assert till.records("provider, requests") == [("cerebras", 1), ("groq", 2)]


def test_a_call_is_charged_for_the_model_that_answered_under_the_name_that_was_asked(till):
    assert till.charge("gpt-5", answered_model="gpt-5-mini-2025-08-07") == 4000
    assert till.charge("gpt-4o", answered_model="gpt-4o-2024-05-13") == 55_000
    assert (
        till.charge("gpt-5", answered_model="something-else") == till.charge("gpt-5", answered_model="\n") == 20_000
    )
    bedrock = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
    assert till.charge(bedrock, answered_model="claude-sonnet-4-5-20250929") == 39_000
    assert till.charge("deployment", admit={"team": "free"}, answered_model="gpt-5-2025-08-07") == 20_000
    assert [model for (model,) in till.records("model")] == ["deployment", bedrock, "gpt-4o", "gpt-5"]


def test_a_tier_that_only_the_request_claims_never_lowers_the_price(till):
    assert till.charge("gpt-5", admit={"service_tier": "batch"}) == 20_000
    assert till.charge("gpt-5", admit={"service_tier": "priority"}) == 40_000
    assert till.charge("gpt-5", admit={"service_tier": "priority"}, service_tier="default") == 20_000
    assert till.charge("gpt-5", service_tier="flex") == 10_000


def test_a_region_comes_from_the_request_the_answer_or_the_host(till):
    used = {"input_tokens": 20_000, "output_tokens": 1000}
    assert till.charge("claude-opus-4-6", used, region="us") == 137_500
    assert till.charge("claude-opus-4-6", used, {"region": "us"}) == 137_500
    assert till.charge("claude-opus-4-6", used, {"region": "us"}, region="global") == 125_000
    assert (
        till.charge("claude-opus-4-6", used, {"provider": "us-east5-aiplatform.googleapis.com", "region": "global"})
        == 137_500
    )


@pytest.mark.parametrize(
    ("model", "units", "micro_usd"),
    [
        (
            "gpt-audio-mini",
            Units(input_tokens=1000, input_audio_tokens=900, output_tokens=600, output_audio_tokens=500),
            19_300,
        ),
        ("whisper-1", Units(input_audio_seconds=600), 60_000),
        ("tts-1", Units(input_characters=1000), 15_000),
        (
            "gemini-3-pro-image-preview",
            Units(input_tokens=100, output_tokens=2220, output_image_tokens=1120),
            147_800,
        ),
        ("mistral-ocr-latest", Units(input_document_pages=3), 12_000),
    ],
)
def test_the_client_reserves_and_settles_any_unit(till, model, units, micro_usd):
    with Client(till.sidecar.address) as client, client.metered(team="research", model=model, units=units) as used:
        assert used.admission.reserved_micro_usd >= micro_usd
        used.units = units
    assert till.records("micro_usd, estimated_micro_usd") == [(micro_usd, 0)]


def test_usage_in_other_units_than_the_price_is_never_free(till, caplog):
    assert till.admit("whisper-1").http_status == 403
    assert till.charge("whisper-1", admit={"estimate": {"units": {"audio_seconds": 60}}}) == 6000
    assert "units that the price has no rate for" in caplog.text


def test_a_model_that_came_out_yesterday_is_charged_as_an_estimate_and_status_says_so_once(till):
    assert not till.sidecar.decisions.Status(StatusRequest()).warnings
    for _ in range(2):
        assert till.charge("claude-opus-4-9", {"input_tokens": 100_000, "output_tokens": 1000}) == 525_000
    assert till.records("micro_usd, estimated_micro_usd, estimated_tokens") == [(1_050_000, 1_050_000, 0)]
    [warning] = till.sidecar.decisions.Status(StatusRequest()).warnings
    assert "'claude-opus-4-9' is not in the price list" in warning and "claude-opus-4-8" in warning


def test_with_no_budget_a_model_with_no_price_is_recorded_as_unpriced(till):
    assert (
        till.charge("mystery", admit={"team": "free"})
        == till.charge("mystery", {"input_tokens": 0}, {"team": "free"})
        == 0
    )
    assert till.records("requests, unpriced_requests") == [(2, 1)]


@pytest.mark.parametrize("stated", [-0.01, float("nan"), float("inf"), 1e9])
def test_a_stated_cost_that_cannot_be_true_gives_way_to_an_estimate(till, caplog, stated):
    assert till.charge("openai/gpt-5", CALL | {"stated_usd": stated}, {"provider": "openrouter"}) == 20_000
    assert till.records("estimated_micro_usd") == [(20_000,)]
    assert f"charged as an estimate: the provider states a cost of {stated} dollars" in caplog.text


@pytest.mark.parametrize("used", [{"output_tokens": 10**14}, {"input_tokens": 5, "web_searches": 10**9}])
def test_a_count_that_cannot_be_true_is_charged_as_was_reserved(till, caplog, used):
    assert till.charge("gpt-5", used) == 20_000
    assert till.records("estimated_micro_usd, tokens <= 9000") == [(20_000, 1)]
    assert "is charged as an estimate" in caplog.text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"estimate": {"units": {"audio_second": 1}}}, "did you mean audio_seconds"),
        ({"estimate": {"units": {"audio_seconds": -1}}}, "estimate.units.audio_seconds must be from 0"),
        ({"price": gateways(web_searches=float("nan"))}, "the price of web_searches must be from 0"),
        ({"price": gateways(smiles=1)}, "no unit 'smiles'"),
        ({"price": {"rates": [{"service_tier": "flex"}]}}, "needs an entry for the standard tier"),
        ({"provider": "a\nb"}, "provider"),
    ],
)
def test_a_bad_unit_price_or_provider_is_refused_with_the_cause(till, fields, words):
    with status("INVALID_ARGUMENT", words):
        till.admit("gpt-5", **fields)


def test_a_negotiated_rate_comes_off_that_providers_list_prices(open_till):
    own_name = {"url": "https://eu.api.openai.com", "api": "openai", "models": ["x"], "discountPercent": "50%"}
    till = open_till(providers={"openai": {"discountPercent": 15}, "europe": own_name})
    assert till.charge("gpt-5") == till.charge("gpt-5", admit={"provider": "api.openai.com"}) == 17_000
    assert till.charge("gpt-5", admit={"provider": "azure"}) == 20_000
    assert till.charge("ours", admit={"provider": "openai"}) == 10_000
    assert till.charge("gpt-5.5", admit={"provider": "europe"}) == (40_000 + 30_000) * 1.1 / 2


@pytest.mark.parametrize(
    ("percent", "words"), [(100, "under 100"), (-5, "under 100"), ("nan", "such as 15"), (0.15, "write 15")]
)
def test_a_discount_that_cannot_be_meant_is_refused(open_till, percent, words):
    with pytest.raises(FilesRefused, match=words):
        open_till(providers={"openai": {"discountPercent": percent}})
