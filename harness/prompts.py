"""Text like that of a coding agent's prompts."""

import argparse
from pathlib import Path

_SOURCE = Path(argparse.__file__).read_text(encoding="utf-8")
# Python source takes 4.5 to 5 with OpenAI's cl100k tokenizer.
_CHARS_PER_TOKEN = 4.5


def code(tokens):
    chars = round(tokens * _CHARS_PER_TOKEN)
    return (_SOURCE * (1 + chars // len(_SOURCE)))[:chars]
