"""A mock model provider on loopback, for OpenAI's, Anthropic's, Gemini's and Bedrock's APIs.

Set `provider.script` to say how it answers. It keeps its own bill, from its own price list. A model whose name has
"broken" fails. The prompt "wait" holds the answer, or the rest of a stream, until `release` is set, and the prompt
"break" then cuts the stream short.
"""

from demo.provider.bill import PRICES, Charge, Usage, cost
from demo.provider.script import MISSING, TEXT, Script, anthropic_caps, codex_caps
from demo.provider.server import Provider

__all__ = [
    "MISSING",
    "PRICES",
    "TEXT",
    "Charge",
    "Provider",
    "Script",
    "Usage",
    "anthropic_caps",
    "codex_caps",
    "cost",
]
