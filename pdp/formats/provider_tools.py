"""The tools that a request lets the provider run, and what to reserve for them before any has started."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pdp.formats.answers import largest
from pdp.units import Units

# What one run adds to the context.
TOOL_RESULT_TOKENS = 10_000
# For a request that sets no limit. Most calls run one or two.
USUAL_RUNS = 5
# Anthropic pauses a turn after this many rounds of tools, and no answer runs more tools than the second.
_MOST_ROUNDS, _MOST_RUNS = 10, 100
# Providers add instructions of their own to a request that has tools, and more for each tool that they define.
_PREAMBLE_TOKENS, _DEFINITION_TOKENS = 1000, 2000

# By how a tool's type or key begins, in lower case and without underscores: the units of its fee.
_FEES = {
    "websearchpreview": ("web_searches", "preview_web_searches"),
    **dict.fromkeys(("websearch", "googlesearch", "enterprisewebsearch", "browsersearch"), ("web_searches",)),
    "xsearch": ("social_searches",),
    "googlemaps": ("map_searches",),
    **dict.fromkeys(("filesearch", "collectionssearch"), ("storage_searches",)),
    **dict.fromkeys(("codeinterpreter", "codeexecution"), ("code_executions",)),
    **dict.fromkeys(("webfetch", "urlcontext", "mcp", "toolsearch", "advisor", "retrieval", "systemtool"), ()),
}
_KIND = re.compile("|".join(_FEES))
# Anthropic's own tools have a date in their type.
_DATED = re.compile(r"_20\d{6}$")
_SEARCH_KEYS = ("web_search_options", "search_parameters", "search_settings")
# Every key in which `_declared` looks for a tool.
_TOOL_KEYS = frozenset(("tools", "toolConfig", "mcp_servers", "plugins", *_SEARCH_KEYS))
_SEARCHING_MODEL = re.compile(r":online$|-search-(preview|api)")


class ProviderTools(NamedTuple):
    # Input that the provider adds whether or not a tool runs, beyond what every request with tools has.
    definition_tokens: int = 0
    runs: int = 0
    fees: Units = Units()
    # The whole context is billed again after each run, as Anthropic does.
    rereads: bool = False
    # A stream shows each run as it starts, and so can reserve it then.
    shown: bool = False

    def first_run(self) -> "ProviderTools":
        return self._replace(runs=min(1, self.runs), fees=Units(dict.fromkeys(self.fees, 1)))

    def input_tokens(self, context: int) -> int:
        """What the runs may add to a call with this much input."""
        if not self.rereads:
            return self.runs * TOOL_RESULT_TOKENS
        rounds = min(self.runs, _MOST_ROUNDS)
        return rounds * context + self.runs * TOOL_RESULT_TOKENS * (rounds + 1) // 2


def preamble_tokens(body: Mapping[str, Any]) -> int:
    return _PREAMBLE_TOKENS if body.get("tools") or body.get("toolConfig") else 0


def provider_tools(body: Mapping[str, Any]) -> ProviderTools:
    if _TOOL_KEYS.isdisjoint(body) and not _searches(body.get("model")):
        return ProviderTools(shown="input" in body)
    fees, limits, dated, rereads = Units(), [], 0, bool(body.get("mcp_servers"))
    overall = min(_MOST_RUNS, largest(body, ("max_tool_calls",)))
    for name, tool in _declared(body):
        dated += (is_dated := bool(_DATED.search(name)))
        if kind := _KIND.match(name.rpartition(":")[2].replace("_", "").lower()):
            limits.append(own := min(_MOST_RUNS, largest(tool, ("max_uses",))))
            rereads |= is_dated
            runs = min(own or overall or USUAL_RUNS, overall or _MOST_RUNS)
            # A container is paid for once.
            fees |= {unit: 1 if unit == "code_executions" else runs for unit in _FEES[kind[0]]}
    # The tools that have no limit of their own share one allowance.
    runs = min(_MOST_RUNS, sum(limits) + (0 in limits) * (overall or USUAL_RUNS), overall or _MOST_RUNS)
    return ProviderTools(
        min(dated, _MOST_ROUNDS) * _DEFINITION_TOKENS, runs, fees, rereads, rereads or "input" in body
    )


def _declared(body: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each tool's type, or on Gemini and Bedrock its key. A search that is asked for otherwise counts as a tool."""
    for holder in body, body.get("toolConfig"):
        tools = holder.get("tools") if isinstance(holder, Mapping) else None
        for tool in tools if isinstance(tools, list) else [tools]:
            if isinstance(tool, dict) and "input_schema" not in tool:
                names = [tool["type"]] if "type" in tool else tool
                yield from ((name[:100], tool) for name in names if isinstance(name, str) and name != "function")
    if body.get("mcp_servers"):
        yield "mcp", {}
    plugins = body.get("plugins")
    if (
        any(body.get(key) is not None for key in _SEARCH_KEYS)
        or (
            isinstance(plugins, list)
            and any(isinstance(each, dict) and each.get("id") == "web" for each in plugins)
        )
        or _searches(body.get("model"))
    ):
        yield "web_search", {}


def _searches(model: object) -> bool:
    return bool(_SEARCHING_MODEL.search(str(model)[:300]))
