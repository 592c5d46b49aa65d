"""The browser's side of signing in. The cookie holds the person's own token for the admin API."""

import re
from hashlib import sha256
from hmac import compare_digest
from urllib.parse import urlsplit

from flask import after_this_request, g, make_response, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from pdp.console import links, typed
from pdp.console.source import AdminApi
from pdp.core.errors import Forbidden, Invalid
from pdp.core.names import printable
from pdp.v1 import self_service_pb2 as pb

_ATTEMPT_SECONDS = 900
_TOKEN = re.compile(r"[\w-]{1,200}", re.ASCII)
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]{0,2000}")


class SignInDoor:
    def __init__(self, api: AdminApi, console_url: str) -> None:
        self._api = api
        self._url = console_url
        self._is_secure = console_url.startswith("https:")
        # Browsers share cookies between a host's ports. With the prefix, no other host of the domain can set one.
        self._cookie = f"{'__Host-' * self._is_secure}pdp_{urlsplit(console_url).port or 'console'}"

    @property
    def token(self) -> str:
        token = request.cookies.get(f"{self._cookie}_person", "")
        return token if _TOKEN.fullmatch(token) else ""

    def check(self) -> ResponseReturnValue | None:
        """An answer to give in place of the page, if any."""
        g.door = self
        if step := {"/sign-in": self._start, "/signed-in": self._finish}.get(request.path):
            try:
                return step()
            except (Invalid, Forbidden) as error:
                return self._invitation(403, "You are not signed in", str(error))
        if not (token := self.token):
            return self.ended() if request.method == "POST" else self._invitation(401, "Sign in")
        # Another site can make a browser send the cookie, but cannot read it to work this out.
        proof = sha256(f"form:{token}".encode()).hexdigest()
        if request.method == "POST" and not compare_digest(request.form.get("proof", "").encode(), proof.encode()):
            cause = "nothing was changed, because the form came from another site or an earlier sign-in"
            page = render_template(
                "error.html", heading="That was refused", cause=cause, advice="Open the page again.", retry=False
            )
            return page, 403
        g.proof, g.api = proof, self._api.as_holder_of(token)
        if cookie := request.cookies.get(f"{self._cookie}_typed"):
            g.typed = typed.for_this_page(cookie)
            if g.typed:
                after_this_request(lambda response: self._with_cookie(response, "typed", "", 0))
        return None

    def ended(self) -> Response:
        cause = "nothing was changed. Sign in, and send it again" if request.method == "POST" else ""
        if kept := typed.packed():
            cause += ": what you typed is kept"
        response = self.forget(self._invitation(401, "Your sign-in has ended", cause))
        return self._with_cookie(response, "typed", kept, _ATTEMPT_SECONDS) if kept else response

    def signed_out(self) -> Response:
        return self.forget(self._invitation(200, "You have signed out"))

    def forget(self, response: Response) -> Response:
        return self._with_cookie(response, "person", "", 0)

    def _start(self) -> Response:
        if not _OWN_PAGE.fullmatch(page := request.args.get("next", "/")):
            raise Invalid("the link would lead to another site after the sign-in")
        started: pb.StartSignInResponse = self._api.call("StartSignIn", pb.StartSignInRequest())
        return self._with_cookie(redirect(started.address), "attempt", f"{started.attempt}{page}", _ATTEMPT_SECONDS)

    def _finish(self) -> Response:
        if error := request.args.get("error"):
            # Its description is left out: anyone could write one into a link.
            raise Forbidden(
                f"the identity provider refused the sign-in, with {printable(error.split(' ')[0][:40])}"
            )
        attempt, slash, page = request.cookies.get(f"{self._cookie}_attempt", "").partition("/")
        asked = pb.FinishSignInRequest(
            attempt=attempt, code=request.args.get("code", ""), state=request.args.get("state", "")
        )
        finished: pb.FinishSignInResponse = self._api.call("FinishSignIn", asked)
        response = self._with_cookie(redirect(self._url + slash + printable(page), 303), "attempt", "", 0)
        return self._with_cookie(response, "person", finished.token, finished.lasts_seconds)

    def _invitation(self, status: int, heading: str, cause: str = "") -> Response:
        """A link and not a redirect, or signing out would sign the person straight back in."""
        page = request.full_path.removesuffix("?")
        is_a_page = _OWN_PAGE.fullmatch(page) and not page.startswith(("/sign-", "/signed-"))
        link = self._url + links.address("/sign-in", next=page if is_a_page else None)
        return make_response(render_template("sign_in.html", heading=heading, cause=cause, link=link), status)

    def _with_cookie(self, response: Response, name: str, value: str, seconds: int) -> Response:
        # Lax, so that a link in a refusal or an alert opens.
        response.set_cookie(
            f"{self._cookie}_{name}", value, seconds, secure=self._is_secure, httponly=True, samesite="Lax"
        )
        return response
