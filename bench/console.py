"""The console's pages, on the large company that the reports section has loaded."""

import time
from statistics import median
from urllib.parse import urlencode

from bench import require
from bench.report import Row
from harness.consoles import ConsoleProcess

ROUNDS = 3


def measure(sidecar):
    company = sidecar.company
    team, user = company.team(7), company.person(7)
    caller = urlencode({"team": team, "user": user})
    pages = {
        "overview": "/",
        "a team": f"/team?team={team}",
        "a person": f"/person?{caller}",
        "a person, across teams": f"/person?user={user}",
        "budgets": "/budgets",
        "budgets, with every person's": "/budgets?people=yes",
        "why": f"/why?{caller}&model=m",
        "fleet": "/fleet",
        "audit": "/audit",
        "a search for part of a name": f"/find?name={user[1:]}",
    }
    size = f"{company.teams:,} teams, {company.people:,} people, {sidecar.rows:,} usage rows"
    with ConsoleProcess(sidecar.admin_address) as console:
        console.unlock()
        for name, path in pages.items():
            seconds = median(_seconds(console, path) for _ in range(ROUNDS))
            yield Row(f"Console, {name}: {size}", "s", seconds, ("<", 1))


def _seconds(console, path):
    started = time.monotonic()
    status, _ = console.get(path)
    require(status == 200, f"the console answered {path} with {status}")
    return time.monotonic() - started
