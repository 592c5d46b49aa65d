"""The sidecars, their database and their files."""

import re
import signal
from contextlib import contextmanager
from threading import Lock

import psutil

from drill.files import repoint
from drill.oracle import ALIASES, CONFIGURED
from harness.policies import save
from harness.postgres import Postgres
from harness.sidecars import ANY_PORT, SidecarProcess

SIDECARS = 3
TTL_SECONDS = 1
# Far beyond any promise, so that a busy machine is not taken for a fault.
PATIENCE_SECONDS = 40


class CrashingPostgres(Postgres):
    @contextmanager
    def crashed(self):
        """An immediate shutdown: no checkpoint is made, and the next start replays the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        try:
            yield
        finally:
            self.start()


class Member(SidecarProcess):
    killed = False

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()
        # At once, so that no channel reconnects to a port that is no longer this sidecar's.
        self._disconnect()

    def resources(self):
        process = psutil.Process(self.process.pid)
        return {
            "memory in MiB": process.memory_info().rss // 2**20,
            "threads": process.num_threads(),
            "descriptors": process.num_fds(),
        }

    def metric(self, name):
        return next(
            float(line.split()[1]) for line in self.http("/metrics")[1].splitlines() if line.startswith(name)
        )


class Fleet:
    def __init__(self, folder, files, database):
        self.files = files
        self.database = database
        # Held while PostgreSQL is away.
        self.outage = Lock()
        self.members = {}
        self.decision_log = folder / "decisions"
        self._folder = folder
        self._log_file = folder / "decisions.jsonl"
        self.empty_decision_log()

    @property
    def survivor(self):
        """Never killed, so that a leak has the whole drill to show. It takes the rude clients and the full disk."""
        return self.members[0]

    def live(self):
        return [member for member in list(self.members.values()) if not member.killed]

    def start(self, place):
        config = {
            "policies": [str(self.files.path)],
            **dict.fromkeys(["listen", "adminListen", "httpListen"], ANY_PORT),
            "database": self.database.url(),
            "ttl": TTL_SECONDS,
            "decisionLog": "off" if place else str(self.decision_log),
            "models": {model: {"aliases": [alias]} for alias, model in ALIASES.items()},
            "teams": {team: _entry(record) for team, record in CONFIGURED.items()},
        }
        self.members[place] = Member(save(self._folder / f"sidecar{place}/pdp.yaml", config))

    def empty_decision_log(self):
        """Rotates it, so that a long drill takes no more of the disk than a short one."""
        self._log_file.unlink(missing_ok=True)
        repoint(self.decision_log, self._log_file)

    def kill_all(self):
        for member in self.live():
            member.kill()

    def tracebacks(self):
        for log in sorted(self._folder.glob("sidecar*/log-*")):
            # One that is not in a JSON line, such as a child's, runs on to the next.
            for traceback in re.findall(r"Traceback.*(?:\n[^{\n].*)*", log.read_text()):
                yield f"{log.parent.name} logged a traceback: {traceback[-600:]}"


def _entry(record):
    entry = {"tokensPerDay": record.tokens_per_day, "rpm": record.rpm, "budgetMilliUSD": record.budget_milli_usd}
    return {key: value for key, value in entry.items() if value}
