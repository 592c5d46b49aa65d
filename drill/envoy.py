"""Real Envoy in front of the mock provider, and agents that stream through it."""

import json
import re
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from http.client import HTTPConnection, HTTPException
from threading import Lock

from demo import programs, tokens
from demo.provider import Provider, Script, Usage, cost
from drill.fleet import BEHIND_ENVOY, PATIENCE_SECONDS
from drill.history import ADMITTED, Amounts, Call
from drill.spending import recent_cast, today

_PATHS = {"claude-sonnet-4-6": "/v1/messages", "gpt-5": "/v1/chat/completions"}
_PROMPT = "Read the failing test, and then fix the code that it covers. " * 400
_MAX_TOKENS = 8000
_REASONS = {402: "BUDGET_EXCEEDED", 429: "LIMIT_HELD", 503: "DATABASE_UNAVAILABLE"}
_PAUSE_SECONDS = 0.1


class Gateway:
    def __init__(self, folder, port, provider):
        self._folder, self._port, self._provider = folder, port, provider
        # Held until the provider has read its script.
        self._scripting = Lock()
        # The provider's bill names no team, so each team's cached prompt has a length of its own.
        self._cached = {}

    def bills(self):
        """By team, in micro-USD."""
        teams, bills = {length: team for team, length in self._cached.items()}, Counter()
        for charge in self._provider.bill:
            bills[teams[charge.usage.cache_read]] += charge.micro_usd
        return bills

    def converse(self, fleet, evidence, random, done):
        while not done.wait(_PAUSE_SECONDS):
            member, cast = fleet.members[BEHIND_ENVOY], recent_cast(evidence, random)
            if member.killed:  # Such calls would only be in doubt, and so excuse wrong charges.
                continue
            team = random.choice([cast.patient, cast.hasty])
            hangs_up = team == cast.hasty and random.random() < 0.5
            with closing(HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE_SECONDS)) as connection:
                with self._scripting:
                    call = self._scripted_call(member.pod, team, random)
                    evidence.history.calls.append(call)
                    response = self._ask(connection, call)
                failure = _follow(call, response, hangs_up)
            if failure and not fleet.was_away(BEHIND_ENVOY, call.asked_at):
                evidence.violations.append(f"{call} failed behind Envoy on a live sidecar: {failure}")

    def _scripted_call(self, pod, team, random):
        model, cached = random.choice(list(_PATHS)), self._cached.setdefault(team, 4000 + len(self._cached))
        used = Usage(random.randint(20, 200), cached, 0, random.randint(80, 500))
        self._provider.script = Script(used, pieces=("word ",) * 5, pace=random.choice([0.01, 0.03, 0.15]))
        self._provider.calls.clear()
        # No token is shorter than two letters here, and input costs most when it is written to the cache.
        most = Usage(cache_write=len(_PROMPT) // 2, output=_MAX_TOKENS)
        estimate, billed = (Amounts(cost(model, usage), usage.total) for usage in (most, used))
        now = time.monotonic()
        return Call(pod, team, "agent", "", model, estimate, billed, now, today(), ended_at=now, stopped=True)

    def _ask(self, connection, call):
        messages = [{"role": "user", "content": _PROMPT}]
        body = json.dumps({"model": call.model, "max_tokens": _MAX_TOKENS, "stream": True, "messages": messages})
        token = tokens.sign(self._folder, team=call.team, sub=call.user)
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        with suppress(OSError, HTTPException):
            connection.request("POST", _PATHS[call.model], body, headers)
            return connection.getresponse()


@contextmanager
def gateway_in(folder):
    """On a copy of deploy/envoy, which expects the sidecar at pdp.sock in that folder."""
    with Provider() as provider:
        port = programs.copy_example(folder, provider.server_port)
        tokens.sign(folder)  # Envoy reads the keys when it starts.
        with programs.envoy(folder):
            yield Gateway(folder, port, provider)


def _follow(call, response, hangs_up):
    """Fills in how the call went. Says what went wrong, if it was neither answered nor refused."""
    if response is None:
        return "no response"
    call.answered_at = time.monotonic()
    try:
        if response.status != 200:
            return _refused(call, response.status, response.read().decode())
        call.status = ADMITTED
        if hangs_up:
            response.read1()
            return None
        if not re.search(rb"message_stop|\[DONE\]", response.read()):
            return "the stream had no last event"
    except (OSError, HTTPException) as error:
        return repr(error)
    call.settled_at, call.stopped = time.monotonic(), False
    return None


def _refused(call, status, body):
    if status not in _REASONS or not body.startswith("{"):  # Envoy's own errors are not JSON.
        return f"{status} {body}"
    call.status, call.reason, call.stopped = status, _REASONS[status], False
    call.says_estimated, call.says_forfeited = (_micro_usd(body, kind) for kind in ("estimated", "forfeited"))
    return None


def _micro_usd(message, kind):
    found = re.search(rf"\$([\d,.]+) is {kind}", message)
    return int(Decimal(found[1].replace(",", "")) * 10**6) if found else 0
