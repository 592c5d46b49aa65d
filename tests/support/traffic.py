"""Ordinary calls of coding agents, which every gateway must check and charge alike.

A gateway's test module subclasses AgentTraffic, and has a fixture `gateway` that gives a support.gateways.Gateway.
Charges are compared with the mock provider's own bill, so two gateways that pass have the same ledger.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from demo.provider import MISSING, Script, Usage, cost
from harness.policies import allow, concurrency, deny, policy, quota, rate, usd
from harness.prompts import code
from harness.waiting import eventually
from tests.support import conversation
from tests.support.apis import (
    ADVISOR,
    CACHED,
    CHAT,
    HELLO,
    MESSAGES,
    RESPONSES,
    RICH,
    SEARCH,
    every_api,
    most_written,
    openai_apis,
    refusal,
)
from tests.support.gateways import EMBEDDING, FREE, GPT, HAIKU, IMAGE, LONG_GPT, OPUS, SONNET, UNPRICED


class AgentTraffic:
    @every_api
    def test_a_finished_call_is_charged_what_the_provider_bills(self, gateway, api):
        team = gateway.team(RICH)
        gateway.provider.script = Script(CACHED._replace(cache_write=3000 * (api is MESSAGES)))
        api.create(team, limit=4000)
        assert "mock provider" in "".join(event.to_json() for event in api.create(team, limit=4000, stream=True))
        ledger = gateway.ledger(team)
        assert (ledger.month_micro_usd, ledger.estimated_micro_usd) == (gateway.provider.billed, 0)
        assert len(gateway.provider.bill) == 2

    @pytest.mark.parametrize("api", [CHAT, MESSAGES], ids=["chat", "messages"])
    def test_a_cache_that_lasts_an_hour_is_reserved_and_charged_at_its_price(self, gateway, api):
        def cached(ttl):
            return [{"type": "text", "text": "a" * 300_000, "cache_control": {"type": "ephemeral", "ttl": ttl}}]

        tight, team = gateway.team(usd(0.8)), gateway.team(RICH)
        assert refusal(api.create, tight, cached("1h"), model=OPUS).status_code == 402
        api.create(tight, cached("5m"), model=OPUS)
        gateway.reset()
        gateway.provider.script = Script(Usage(10, cache_write=2000, output=100, cache_write_1h=80_000))
        for stream in (False, True):
            list(api.create(team, cached("1h"), model=OPUS, stream=stream))
        assert gateway.charged(team) == gateway.provider.billed == 2 * (50 + 12_500 + 2500 + 800_000)
        assert gateway.ledger(team).day_tokens == 2 * 82_110

    def test_a_stopped_call_pays_for_the_hour_that_it_cached(self, gateway):
        team, began = gateway.team(RICH), time.monotonic()
        gateway.provider.script = Script(Usage(10, output=400, cache_write_1h=80_000), hang="text")
        MESSAGES.stop(team, "a" * 300_000, limit=64_000, cache_control={"type": "ephemeral", "ttl": "1h"})
        assert 800_050 < gateway.charged(team) <= 800_050 + most_written(OPUS, began)

    @pytest.mark.parametrize(
        ("api", "tool"),
        [(MESSAGES, {"type": "web_search_20250305", "name": "web_search"}), (RESPONSES, {"type": "web_search"})],
        ids=["messages", "responses"],
    )
    def test_the_providers_searches_are_charged(self, gateway, api, tool):
        team = gateway.team(RICH)
        gateway.provider.script = Script(Usage(8000, output=100, web_searches=3))
        for stream in (False, True):
            list(api.create(team, tools=[tool], stream=stream))
        tokens = cost(api.model, Usage(8000, output=100))
        assert gateway.charged(team) == gateway.provider.billed == 2 * (tokens + 30_000)

    def test_the_user_presses_stop(self, gateway):
        team, began = gateway.team(RICH), time.monotonic()
        gateway.provider.script = Script(CACHED, hang="text")
        MESSAGES.stop(team, limit=64_000, model=OPUS)
        ledger = gateway.ledger(team)
        assert 45_050 < ledger.month_micro_usd <= 45_050 + most_written(OPUS, began)
        # The provider has reported the input and one token, so releasing the estimates leaves those.
        assert ledger.month_micro_usd - ledger.estimated_micro_usd == cost(OPUS, CACHED._replace(output=1))

    @openai_apis
    def test_a_stopped_call_whose_usage_comes_last_is_as_cached_as_the_one_before(self, gateway, api):
        team, text, used = gateway.team(RICH), code(20_000), Usage(2000, 18_000, output=40)
        gateway.provider.script = Script(used)
        api.create(team, text)
        # Agents ask for a title or a summary between turns.
        gateway.provider.script = Script()
        api.create(team)
        first, began = gateway.charged(team), time.monotonic()
        gateway.provider.script = Script(used, hang="text")
        api.stop(team, text, limit=64_000)
        extra = gateway.charged(team) - first - cost(GPT, used._replace(output=0))
        assert 0 < extra <= most_written(GPT, began)
        # The provider stopped too.
        assert gateway.provider.bill[-1].usage.output == 20

    @every_api
    def test_hanging_up_just_before_the_usage_is_not_free(self, gateway, api):
        team = gateway.team(RICH)
        gateway.provider.script = Script(Usage(10, output=1000), pieces=("word " * 800, "Hello"), hang="usage")
        api.stop(team, limit=1000)
        assert 0.98 < gateway.charged(team) / gateway.provider.billed < 1.02

    @every_api
    def test_a_stream_that_the_provider_breaks_is_charged_as_cut_short(self, gateway, api):
        team, began = gateway.team(RICH), time.monotonic()
        gateway.provider.script = Script(hang="text", reset=True)
        with api.create(team, limit=64_000, stream=True) as stream:
            next(event for event in stream if "Hello" in event.to_json())
            gateway.provider.release.set()
            ledger = gateway.ledger(team)
        assert 0 < ledger.estimated_micro_usd <= ledger.month_micro_usd <= 200 + most_written(api.model, began)

    @every_api
    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    def test_a_reset_before_any_header_is_charged_as_cut_short(self, gateway, api, stream):
        team, began = gateway.team(RICH), time.monotonic()
        gateway.provider.script = Script(hang="headers", reset=True)
        gateway.provider.release.set()
        assert refusal(api.create, team, stream=stream).status_code in (500, 503)
        ledger = gateway.ledger(team)
        assert 0 < ledger.estimated_micro_usd == ledger.month_micro_usd <= 200 + most_written(api.model, began)

    @every_api
    @pytest.mark.parametrize("status", [408, 500, 503, 504])
    def test_a_refusal_by_the_provider_costs_nothing(self, gateway, api, status):
        team = gateway.team(RICH)
        gateway.provider.script = Script(status=status)
        assert [refusal(api.create, team, stream=stream).status_code for stream in (False, True)] == [status] * 2
        assert gateway.charged(team) == 0

    def test_a_stream_with_no_content_type_is_read_as_codex_sends_it(self, gateway):
        team = gateway.team(RICH)
        gateway.provider.script = Script(CACHED, headers={"content-type": None})
        list(RESPONSES.create(team, stream=True))
        ledger = gateway.ledger(team)
        assert (ledger.month_micro_usd, ledger.estimated_micro_usd) == (gateway.provider.billed, 0)

    @every_api
    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    def test_an_answer_without_usage_is_delivered_and_charged_a_guess(self, gateway, api, stream):
        team = gateway.team(RICH)
        gateway.provider.script = Script(report=MISSING)
        answer = api.create(team, stream=stream)
        assert "mock provider" in "".join(each.to_json(warnings=False) for each in (answer if stream else [answer]))
        ledger = gateway.ledger(team)
        assert 0 < ledger.estimated_micro_usd == ledger.month_micro_usd <= cost(api.model, Usage(50, output=100))

    @every_api
    def test_an_image_is_not_counted_as_text(self, gateway, api):
        team = gateway.team(rate(tpm=5000))
        assert "mock provider" in api.create(team, [api.picture]).to_json()

    @openai_apis
    def test_a_long_prompt_is_reserved_at_its_higher_price(self, gateway, api):
        team = gateway.team(usd(1))
        assert refusal(api.create, team, "to be " * 150_000, model=LONG_GPT).status_code == 402
        assert gateway.provider.calls == []

    def test_a_prompt_beyond_the_listed_window_is_reserved_whole(self, gateway):
        assert refusal(MESSAGES.create, gateway.team(usd(0.5)), "a " * 800_000, model=HAIKU).status_code == 402

    @openai_apis
    def test_priority_is_reserved_and_charged_at_its_price(self, gateway, api):
        team = gateway.team(usd(0.15))
        assert refusal(api.create, team, limit=10_000, service_tier="priority").status_code == 402
        api.create(team, limit=10_000)
        api.create(team, service_tier="priority")
        assert gateway.charged(team) == gateway.provider.billed == 213 + 425

    def test_no_max_tokens_under_a_small_rate(self, gateway):
        team = gateway.team(rate(tpm=2000))
        team.openai.chat.completions.create(model=HAIKU, messages=HELLO)
        assert gateway.provider.models == [HAIKU]

    @every_api
    def test_a_request_never_fits_only_if_its_input_does_not(self, gateway, api):
        team = gateway.team(rate(tpm=10_000))
        list(api.create(team, limit=64_000, stream=True))
        too_long = refusal(api.create, team, code(20_000))
        assert (too_long.status_code, "never" in too_long.message) == (429, True)

    def test_cache_reads_do_not_use_up_a_quota(self, gateway):
        team = gateway.team(quota(50_000))
        gateway.provider.script = Script(CACHED)
        for _ in range(3):
            MESSAGES.create(team)
        assert gateway.ledger(team).day_tokens == 3 * 410

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    def test_a_tool_runs_a_second_model(self, gateway, stream):
        team = gateway.team(RICH, usd(0.3, models=[OPUS]))
        gateway.provider.script = Script(Usage(1000, output=100), {OPUS: Usage(50_000, output=2000)})
        list(MESSAGES.create(team, model=SONNET, tools=[ADVISOR], stream=stream))
        assert gateway.charged(team) == gateway.provider.billed == 304_500
        # The advisor has spent its own model's budget, and only that.
        assert refusal(MESSAGES.create, team, model=SONNET, tools=[ADVISOR]).status_code == 402
        MESSAGES.create(team, model=SONNET)

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    def test_a_tools_pictures_spend_its_own_models_budget(self, gateway, stream):
        team, tools = gateway.team(RICH, usd(0.3, models=[IMAGE])), [{"type": "image_generation", "model": IMAGE}]
        gateway.provider.script = Script(Usage(100, output=100), {IMAGE: Usage(50, output=4160)})
        list(RESPONSES.create(team, tools=tools, stream=stream))
        assert gateway.charged(team) == gateway.provider.billed == 1125 + 166_650
        assert refusal(RESPONSES.create, team, tools=tools).status_code == 402

    def test_a_forbidden_model_deep_in_the_request(self, gateway):
        tool = {"type": "image_generation", "model": IMAGE}
        hidden = [{"type": "additional_tools", "role": "developer", "tools": [tool]}]
        bodies = [
            ("/v1/responses", {"model": GPT, "input": hidden}),
            ("/v1/responses", {"model": GPT, "input": HELLO, "tools": [tool]}),
            ("/v1/responses", {"model": GPT, "input": HELLO, "tools": [{"type": "image_generation"}]}),
            ("/v1/responses/compact", {"model": GPT, "input": hidden}),
            ("/v1/chat/completions", {"model": GPT, "messages": HELLO, "moderation": {"model": IMAGE}}),
            ("/v1/messages", {"model": SONNET, "max_tokens": 9, "messages": HELLO, "tools": [ADVISOR]}),
            ("/v1/messages", {"model": SONNET, "max_tokens": 9, "messages": HELLO, "fallbacks": [{"model": OPUS}]}),
        ]
        narrow, wide = gateway.team(allow(GPT, SONNET)), gateway.team()
        assert [narrow.send(*each)[0] for each in bodies] == [403] * len(bodies)
        assert gateway.provider.calls == []
        assert [wide.send(*each)[0] for each in bodies] == [200] * len(bodies)

    def test_counting_tokens_is_checked_and_takes_nothing(self, gateway):
        team = gateway.team(RICH, rate(rpm=1), deny(OPUS, LONG_GPT))
        claude, counts = team.anthropic.beta.messages, team.openai.responses.input_tokens
        for _ in range(3):
            assert claude.count_tokens(model=HAIKU, messages=HELLO).input_tokens == 10
            assert counts.count(model=GPT, input="Hello").input_tokens == 10
        assert refusal(claude.count_tokens, model=OPUS, messages=HELLO).status_code == 403
        assert refusal(counts.count, model=LONG_GPT, input="Hello").status_code == 403
        assert (len(gateway.provider.calls), gateway.charged(team)) == (6, 0)
        CHAT.create(team)

    def test_compaction_and_embeddings_are_checked_and_charged(self, gateway):
        team, other = gateway.team(RICH), gateway.team(allow(HAIKU))
        gateway.provider.script = Script(Usage(50_000, output=400))
        team.openai.responses.compact(model=GPT, input=HELLO)
        team.openai.embeddings.create(model=EMBEDDING, input="Hello", encoding_format="float")
        assert gateway.charged(team) == gateway.provider.billed == 66_500 + 1000
        assert refusal(other.openai.responses.compact, model=GPT, input=HELLO).status_code == 403
        assert refusal(other.openai.embeddings.create, model=EMBEDDING, input="Hello").status_code == 403

    def test_a_background_response_is_corrected_once_by_a_fetch(self, gateway):
        team = gateway.team(RICH, rate(rpm=1))
        queued = RESPONSES.create(team, limit=64_000, background=True)
        assert gateway.ledger(team).estimated_micro_usd > 640_000
        for _ in range(2):
            assert team.openai.responses.retrieve(queued.id).status == "completed"
            eventually(lambda: gateway.charged(team) == gateway.provider.billed)
        assert team.openai.responses.input_items.list(queued.id).data == []
        team.openai.responses.cancel(queued.id)
        team.openai.responses.delete(queued.id)
        ledger = gateway.ledger(team)
        assert (ledger.month_micro_usd, ledger.estimated_micro_usd) == (213, 0)

    def test_a_background_response_that_failed_costs_nothing_once_it_is_fetched(self, gateway):
        team = gateway.team(RICH)
        queued = RESPONSES.create(team, limit=64_000, background=True)
        assert gateway.charged(team) > 640_000
        *_, stored = gateway.provider.stored.values()
        stored |= {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
        stored |= {"output": [], "usage": None}
        assert team.openai.responses.retrieve(queued.id).status == "failed"
        eventually(lambda: gateway.charged(team) == 0)

    def test_the_largest_picture_is_reserved(self, gateway):
        images = gateway.team(usd(0.2)).openai.images
        assert refusal(images.generate, model=IMAGE, prompt="a lighthouse").status_code == 402

    def test_a_free_model_after_the_budget_is_spent(self, gateway):
        team = gateway.team(usd(1))
        gateway.provider.script = Script(Usage(output=100_000, input=1))
        CHAT.create(team)
        assert gateway.charged(team) == 1_000_002
        assert refusal(CHAT.create, team).status_code == 402
        CHAT.create(team, model=FREE)
        assert gateway.charged(team) == 1_000_002

    def test_a_model_with_no_price_is_refused_only_under_a_budget(self, gateway):
        refused = refusal(CHAT.create, gateway.team(RICH), model=UNPRICED)
        assert (refused.status_code, "price" in refused.message) == (403, True)
        CHAT.create(gateway.team(rate(rpm=10)), model=UNPRICED)
        assert gateway.provider.models == [UNPRICED]

    def test_an_image_counts_toward_money_and_requests_but_not_tokens(self, gateway):
        team, other = gateway.team(RICH, rate(rpm=1, tpm=100)), gateway.team(allow(GPT))
        gateway.provider.script = Script(Usage(10, output=4000))
        team.openai.images.generate(model=IMAGE, prompt="a lighthouse")
        assert gateway.charged(team) == gateway.provider.billed == 160_050
        assert refusal(team.openai.images.generate, model=IMAGE, prompt="another").status_code == 429
        assert refusal(other.openai.images.generate, model=IMAGE, prompt="another").status_code == 403

    def test_a_suspended_team_is_refused_every_kind_of_call(self, gateway):
        team = gateway.team()
        client, stored = team.openai, RESPONSES.create(team).id
        gateway.suspend(team)
        for refused in (
            refusal(client.images.generate, model=IMAGE, prompt="a lighthouse"),
            refusal(client.responses.retrieve, stored),
            refusal(client.responses.delete, stored),
            refusal(client.models.list),
            refusal(client.models.retrieve, GPT),
            refusal(team.anthropic.messages.count_tokens, model=HAIKU, messages=HELLO),
        ):
            assert (refused.status_code, "suspended" in refused.message) == (403, True)
        assert len(gateway.provider.calls) == 1

    @every_api
    def test_the_client_sees_its_tightest_budget_and_warnings(self, gateway, api):
        team = gateway.team(RICH, usd(2, "Day"), usd(1, models=[HAIKU]))
        for stream in (False, True):
            answer = api.create(team, raw=True, stream=stream)
            list(answer.parse())
            assert 1.99 < float(answer.headers["x-pdp-budget-remaining-usd"]) <= 2
            assert answer.headers["x-pdp-budget-resets"].endswith("T00:00:00Z")
            assert "x-pdp-warnings" not in answer.headers
        warned = gateway.team(usd(0.0001, hard=False))
        api.create(warned)
        gateway.wait_until_settled()
        for stream in (False, True):
            answer = api.create(warned, raw=True, stream=stream)
            list(answer.parse())
            [warning] = json.loads(answer.headers["x-pdp-warnings"])
            assert "budget" in warning

    def test_a_hard_cap_holds_under_a_burst(self, gateway):
        team = gateway.team(usd(0.45))
        gateway.provider.script = Script(hang="headers")
        body = {"model": GPT, "messages": HELLO, "max_completion_tokens": 10_000}
        with ThreadPoolExecutor(12) as pool:
            calls = [pool.submit(team.send, "/v1/chat/completions", body) for _ in range(12)]
            eventually(lambda: sum(call.done() for call in calls) + len(gateway.provider.calls) == 12, seconds=120)
            gateway.provider.release.set()
        assert sorted(call.result()[0] for call in calls) == [200] * 4 + [429] * 8
        assert gateway.charged(team) == gateway.provider.billed

    @every_api
    def test_a_stream_that_fits_grows_past_its_first_slice_and_arrives_whole(self, gateway, api):
        used = Usage(10, output=20_000)
        team = gateway.team(usd(round(1.05 * cost(api.model, used) / 1e6, 2)))
        gateway.provider.script = Script(used, pieces=("abc " * 500,) * 40, pace=0.01)
        events = "".join(event.to_json() for event in api.create(team, limit=64_000, stream=True))
        assert events.count("abc ") >= 20_000
        ledger = gateway.ledger(team)
        assert (ledger.month_micro_usd, ledger.estimated_micro_usd) == (gateway.provider.billed, 0)

    @every_api
    def test_a_stream_that_spends_the_budget_is_ended_with_the_reason(self, gateway, api):
        budget = cost(api.model, Usage(output=10_000))
        team = gateway.team(usd(budget / 1e6))
        gateway.provider.script = Script(Usage(10, output=500_000), pieces=("abc " * 500,) * 1000, pace=0.02)
        with pytest.raises((openai.APIError, anthropic.APIError), match="monthly budget"):
            list(api.create(team, limit=64_000, stream=True))
        assert 0.98 * budget < gateway.charged(team) <= budget
        assert gateway.provider.bill[0].usage.output < 100_000

    def test_a_plain_call_with_no_limit_is_ended_at_the_provider_when_the_clock_has_spent_the_budget(self, gateway):
        team = gateway.team(quota(5000))
        gateway.provider.script = Script(Usage(10, output=1000), pieces=("",) * 1000, pace=0.1)
        with gateway.reasoning_at(1500):
            status, text = team.send("/v1/chat/completions", {"model": GPT, "messages": HELLO})
        assert (status, "daily" in json.loads(text)["error"]["message"]) == (429, True)
        assert 0 < gateway.ledger(team).day_tokens <= 5000
        assert gateway.provider.bill[0].usage.output < 1000

    def test_input_that_is_reported_beyond_the_budget_ends_the_stream_and_is_charged_in_full(self, gateway):
        team = gateway.team(usd(0.5))
        gateway.provider.script = Script(Usage(150_000, output=1000), pieces=("Hello",) * 1000, pace=0.05)
        with pytest.raises(anthropic.APIError, match="monthly budget"):
            list(MESSAGES.create(team, limit=64_000, stream=True))
        assert 750_000 <= gateway.charged(team) < 751_000
        assert gateway.provider.bill[0].usage.output < 1000

    @pytest.mark.parametrize("cap", ["a session's", "added meanwhile"])
    def test_a_stream_is_ended_by_any_hard_cap(self, gateway, cap):
        whole_session = usd(0.3, per="session")
        del whole_session["budget"]["period"]
        team = gateway.team(whole_session) if cap == "a session's" else gateway.team()
        pieces = ("word " * 500,) * 100
        gateway.provider.script = Script(Usage(10, output=60_000), pieces=pieces, pace=0.05, hang="text")
        stream = MESSAGES.create(team, limit=64_000, stream=True, extra_headers={"x-pdp-session": "run"})
        if cap == "added meanwhile":
            gateway.add_policies(policy(f"{team.name}-late", usd(0.3), team=team.name))
        gateway.provider.release.set()
        with pytest.raises(anthropic.APIError, match="budget"):
            list(stream)
        assert 0 < gateway.charged(team) <= 300_000

    def test_searches_end_when_they_have_spent_the_budget(self, gateway):
        team = gateway.team(usd(1))
        gateway.provider.script = Script(Usage(3000), pieces=("",) * 30, pace=0.2, search_results=8000)
        with pytest.raises(anthropic.APIError, match="monthly budget"):
            list(MESSAGES.create(team, limit=64_000, stream=True, tools=[SEARCH]))
        assert 700_000 < gateway.charged(team) <= 1_000_000
        assert 3 < gateway.provider.bill[0].usage.web_searches < 30

    @every_api
    def test_one_call_after_another_fits_a_concurrency_of_one(self, gateway, api):
        team = gateway.team(concurrency(1))
        for stream in (False, True) * 2:
            list(api.create(team, stream=stream))
        assert len(gateway.provider.bill) == 4

    @pytest.mark.parametrize(
        "agent", [conversation.ClaudeAgent, conversation.CodexAgent], ids=["messages", "responses"]
    )
    def test_an_agents_conversation(self, gateway, agent):
        result = conversation.run(gateway, agent)
        print(result)
        assert result.largest_prompt >= 150_000
        assert result.billed_finished <= result.charged - result.estimated < result.billed
        assert 0.9 <= result.charged / result.billed <= 1.1
