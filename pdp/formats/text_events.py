"""Patterns for the event that makes up most of a stream: a piece of the answer's text, and nothing else.

Matching one costs a fraction of parsing it. A pattern names every key that it allows, so that an event with usage,
an error, a tool or anything new does not match, and is parsed.
"""

import re

# A string with no escapes, whose bytes are its text.
_CHARACTERS = r'[^"\\\x00-\x1f]{0,4096}'
_SCALAR = rf'(?:"{_CHARACTERS}"|[1-9]\d{{0,18}}|0|null|\[\])'


def text_event(form: str, ignored_keys: str) -> re.Pattern[bytes]:
    """`form` is the event's JSON without spaces. In it, TEXT stands for the text, which is the pattern's group.

    "<" and ">" stand for members before and after: those with one of the `ignored_keys`, and a usage of null.
    """
    ignored = f'"(?:(?:{"|".join(ignored_keys.split())})": ?{_SCALAR}|usage": ?null)'
    parts = {
        "TEXT": f'"({_CHARACTERS})"',
        "<": f"(?:{ignored}, ?){{0,16}}",
        ">": f"(?:, ?{ignored}){{0,16}}",
        ",": ", ?",
        ":": ": ?",
    }
    pieces = re.split("(TEXT|[<>,:])", form.removesuffix("}"))
    body = "".join(parts.get(piece) or re.escape(piece) for piece in pieces)
    # Anthropic pads its events with spaces.
    return re.compile(rf"(?:event: [\w.]{{1,64}}\n)?data: {body} {{0,64}}\}}\n\n".encode())
