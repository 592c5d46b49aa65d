"""A coding agent's conversation under the limits of `pdp init`, with the providers' own SDKs.

The cached context grows to 150,000 tokens and is then compacted. Every turn counts its tokens, offers tools and
allows 64,000 tokens of output, and the user stops one turn in ten. A refusal raises. The history goes in
`extra_body`, which the SDKs send without walking it.
"""

import os
from itertools import cycle
from typing import NamedTuple

import yaml

from demo.provider import Script, Usage
from harness.prompts import code
from tests.support.gateways import GPT, SONNET, STARTER

# Fewer turns reach the same size sooner. CI takes 200, which needs half a minute for each agent and gateway.
TURNS = int(os.environ.get("TEST_TURNS", 20))
LARGEST, MAX_TOKENS = 150_000, 64_000
_INSTRUCTIONS, _OUTPUT, _SUMMARY = 12_000, 300, 3000
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "model": {"type": "string"}}}
_TOOLS = ("read_file", "edit_file", "run_tests")


class Result(NamedTuple):
    largest_prompt: int
    # In millionths of a dollar.
    charged: int
    estimated: int
    billed: int
    billed_finished: int


class ClaudeAgent:
    def __init__(self, team):
        self._client, self._messages = team.anthropic, [{"role": "user", "content": "Fix the tests."}]
        tools = [{"name": name, "input_schema": _SCHEMA} for name in _TOOLS]
        system = [{"type": "text", "text": code(_INSTRUCTIONS), "cache_control": {"type": "ephemeral"}}]
        self._common = {"model": SONNET, "system": system, "tools": tools}

    @staticmethod
    def usage(cached, new, output):
        return Usage(3, cached, new - 3, output)

    def add_result(self, call_id, tool, text):
        use = {"type": "tool_use", "id": call_id, "name": tool, "input": {"path": "app.py"}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        self._messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]

    def count(self):
        return self._client.messages.count_tokens(**self._body())

    def stream(self):
        return self._client.messages.create(**self._body(), max_tokens=MAX_TOKENS, stream=True)

    def compact(self, summary):
        self._messages.append({"role": "user", "content": "Summarise this conversation."})
        list(self.stream())
        self._messages = [{"role": "user", "content": summary}]

    def _body(self):
        return {**self._common, "messages": [], "extra_body": {"messages": self._messages}}


class CodexAgent:
    def __init__(self, team):
        self._client, self._input = team.openai, [{"role": "user", "content": "Fix the tests."}]
        self._tools = [{"type": "function", "name": name, "parameters": _SCHEMA} for name in _TOOLS]
        self._common = {"model": GPT, "instructions": code(_INSTRUCTIONS)}

    @staticmethod
    def usage(cached, new, output):
        return Usage(new, cached, 0, output)

    def add_result(self, call_id, tool, text):
        self._input += [
            {"type": "function_call", "call_id": call_id, "name": tool, "arguments": '{"path": "app.py"}'},
            {"type": "function_call_output", "call_id": call_id, "output": text},
        ]

    def count(self):
        return self._client.responses.input_tokens.count(**self._body())

    def stream(self):
        return self._client.responses.create(**self._body(), max_output_tokens=MAX_TOKENS, store=False, stream=True)

    def compact(self, summary):
        self._client.responses.compact(**self._common, extra_body={"input": self._input})
        self._input = [{"role": "user", "content": summary}]

    def _body(self):
        return {**self._common, "extra_body": {"tools": self._tools, "input": self._input}}


def run(gateway, agent_class, turns=TURNS):
    starter = yaml.safe_load((STARTER / "policies/example.yaml").read_text())
    team = gateway.team(*(rule for rule in starter["spec"]["rules"] if "modelAccess" not in rule))
    agent, provider = agent_class(team), gateway.provider
    compact_at = turns * 3 // 4
    growth = -((_INSTRUCTIONS - LARGEST) // compact_at)
    cached, new, largest, stopped = 0, _INSTRUCTIONS, 0, []
    for turn, tool in zip(range(1, turns + 1), cycle(_TOOLS)):
        agent.add_result(f"call_{turn}", tool, code(growth))
        new += growth
        stops = turn % 10 == 5
        # The user stops it after a tenth of its answer.
        provider.script = Script(
            agent.usage(cached, new, _OUTPUT), pieces=(code(_OUTPUT // 10),) * 10, hang="text" if stops else ""
        )
        agent.count()
        with agent.stream() as events:
            for event in events:
                if stops and event.type in ("content_block_delta", "response.output_text.delta"):
                    break
        if stops:
            gateway.wait_until_settled()
            stopped.append(provider.bill[-1].micro_usd)
        provider.calls.clear()
        cached, new, largest = cached + new, 0, max(largest, cached + new)
        if turn == compact_at:
            provider.script = Script(agent.usage(cached, 10, _SUMMARY))
            agent.compact(code(_SUMMARY))
            cached, new = _INSTRUCTIONS, _SUMMARY
    ledger = gateway.ledger(team)
    return Result(
        largest, ledger.month_micro_usd, ledger.estimated_micro_usd, provider.billed, provider.billed - sum(stopped)
    )
