"""Nothing is shown without the secret. The link or a form carries it once, and a cookie from then on."""

from hashlib import sha256
from hmac import compare_digest
from urllib.parse import quote, urlencode

from flask import redirect, render_template, request
from flask.typing import ResponseReturnValue


class Gate:
    def __init__(self, secret: str) -> None:
        self._digest = _digest(secret)

    def check(self) -> ResponseReturnValue | None:
        """An answer to give in place of the page, if any."""
        # Browsers share cookies between the ports of a host, and two consoles must not undo each other's.
        cookie = f"pdp_console_{request.environ['SERVER_PORT']}"
        if compare_digest(_digest(request.values.get("secret", "").strip()), self._digest):
            rest = urlencode({key: value for key, value in request.args.items() if key != "secret"})
            response = redirect(f"/{quote(request.path.lstrip('/'))}?{rest}".removesuffix("?"), 303)
            # Lax, so that an address shared in a chat opens.
            response.set_cookie(cookie, self._digest, httponly=True, samesite="Lax")
            return response
        if request.endpoint == "static" or compare_digest(
            request.cookies.get(cookie, "").encode(), self._digest.encode()
        ):
            return None
        return render_template("locked.html", was_wrong="secret" in request.values), 403


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()
