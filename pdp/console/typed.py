"""What was typed into a form that came after its sign-in had ended. A cookie keeps it through the next sign-in."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode

from flask import request

# Browsers drop a larger cookie.
_MOST_COOKIE_BYTES = 3900
_MOST_TEXT_BYTES = 64 * 1024


def packed() -> str:
    """Of this request. Empty for another site's form, which must not choose what a page of ours suggests."""
    fields = {name: text for name, text in request.form.items() if name != "proof"}
    if not fields or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        return ""
    text = json.dumps([request.full_path, fields], ensure_ascii=False)
    cookie = urlsafe_b64encode(zlib.compress(text.encode())).decode()
    return cookie if len(cookie) <= _MOST_COOKIE_BYTES else ""


def for_this_page(cookie: str) -> dict[str, str]:
    try:
        page, fields = json.loads(zlib.decompressobj().decompress(urlsafe_b64decode(cookie), _MOST_TEXT_BYTES))
        return {name: str(text) for name, text in fields.items()} if page == request.full_path else {}
    except (ValueError, TypeError, AttributeError, RecursionError, zlib.error):
        return {}
