"""The calls that every gateway must charge alike."""

import pytest

from demo.provider import MISSING, Script, Usage, cost
from tests.support.apis import RESPONSES, RICH, every_api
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
