"""A name of LiteLLM's own is restricted as the model that it stands for, and headers name a session."""

import pytest

from demo.provider import Script, Usage
from harness.policies import allow, deny, usd
from tests.support.gateways import GPT, HAIKU, SONNET
from tests.support.model_clients import prompt, send

CHAT = "/v1/chat/completions"


def test_a_deny_binds_a_name_that_stands_for_its_model(gateway):
    team = gateway.team(deny(HAIKU, SONNET))
    for model in ("bedrock-haiku", "on-two"):
        assert send(gateway.url, team.key, CHAT, prompt(model))[0] == 403
        assert send(gateway.url, team.key, "/v1/messages/count_tokens", prompt(model))[0] == 403
    assert send(gateway.url, team.key, CHAT, prompt("llama-broken") | {"fallbacks": ["on-two"]})[0] == 403
    assert gateway.provider.calls == []
    assert {"bedrock-haiku", "on-two", "llama-gpt"} & {each.id for each in team.openai.models.list()} == {
        "llama-gpt"
    }


def test_a_deny_of_one_hosts_model_binds_a_name_that_several_hosts_serve(gateway):
    team = gateway.team(deny(f"azure/{GPT}"))
    assert [team.send(CHAT, prompt(model))[0] for model in ("at-two-hosts", GPT)] == [403, 200]
    assert {"at-two-hosts", GPT} & {each.id for each in team.openai.models.list()} == {GPT}


def test_an_allow_of_the_model_does_not_grant_the_name(gateway):
    assert send(gateway.url, gateway.team(allow(HAIKU)).key, CHAT, prompt("bedrock-haiku"))[0] == 403


def test_a_models_budget_counts_a_name_that_stands_for_it(gateway):
    team, gateway.provider.script = gateway.team(usd(1, models=[SONNET])), Script(Usage(input=10**6))
    assert send(gateway.url, team.key, CHAT, prompt("on-two"))[0] == 200
    gateway.wait_until_settled()
    assert [send(gateway.url, team.key, CHAT, prompt(model))[0] for model in (SONNET, "on-two", HAIKU)] == [
        402,
        402,
        200,
    ]


@pytest.mark.parametrize("header", ["x-pdp-session", "x-claude-code-session-id"])
def test_a_header_names_the_session(gateway, header):
    team, gateway.provider.script = gateway.team(usd(1, per="session")), Script(Usage(input=10**6))

    def ask(session):
        answer = send(gateway.url, team.key, CHAT, prompt(SONNET), [(header, session)])
        gateway.wait_until_settled()
        return answer

    assert [ask(session)[0] for session in ("loop", "loop", "other")] == [200, 402, 200]
    assert "for session 'loop'" in ask("loop")[1]
    assert ask("x" * 256)[0] == (400 if header == "x-pdp-session" else 200)
