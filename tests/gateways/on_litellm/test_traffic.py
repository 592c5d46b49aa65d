"""The calls that every gateway must charge alike."""

import pytest

from demo.provider import MISSING, Script, Usage, cost
from harness.policies import quota
from tests.support.apis import HELLO, RESPONSES, RICH, every_api
from tests.support.gateways import GPT
from tests.support.traffic import AgentTraffic


class TestOnLiteLLM(AgentTraffic):
    @every_api
    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    def test_an_answer_without_usage_is_delivered_and_charged_a_guess(self, gateway, api, stream):
        if not (api is RESPONSES and stream):
            return super().test_an_answer_without_usage_is_delivered_and_charged_a_guess(gateway, api, stream)
        # LiteLLM writes its own count into the last event before any callback sees it.
        team = gateway.team(RICH)
        gateway.provider.script = Script(report=MISSING)
        *_, last = api.create(team, stream=True)
        counted = Usage(last.response.usage.input_tokens, output=last.response.usage.output_tokens)
        assert gateway.charged(team) == cost(api.model, counted) > 0

    def test_a_stream_is_ended_although_its_first_cancellation_is_swallowed(self, gateway):
        team = gateway.team(quota(5000))
        gateway.provider.script = Script(Usage(10, output=200), pieces=("",) * 200, pace=0.1)
        body = {"model": GPT, "messages": HELLO, "stream": True, "user": "swallows a cancellation"}
        with gateway.reasoning_at(1500):
            _, text = team.send("/v1/chat/completions", body)
        assert "daily" in text
        assert 0 < gateway.ledger(team).day_tokens <= 5000
        assert gateway.provider.bill[0].usage.output < 200
