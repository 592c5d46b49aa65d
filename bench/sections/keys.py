"""100,000 API keys: their memory, what checking one costs, and wrong ones."""

import subprocess
import time
from contextlib import contextmanager
from statistics import median

from bench import h2load, machine, require, workload
from bench.report import Row, compare
from bench.rounds import alternate, p50
from bench.servers.sidecar import Sidecar
from harness.postgres import Postgres
from pdp.core.keys import MAX_KEYS_AT_ONCE, ApiKey, new_secret
from pdp.core.roles import Principal
from pdp.store import keys
from pdp.store.database import Database
from pdp.v1 import decision_pb2 as pb

_KEYS = 100_000
_WRONG_A_SECOND, _CONNECTIONS = 1000, 20
_TTL_SECONDS = 2
# PostgreSQL publishes a connection's counts at most once a second, and an idle one's within ten.
_STATISTICS_SECONDS = 11


def measure(lab):
    with Postgres() as server:
        database = server.create_database()
        with _sidecar(lab, database) as sidecar:
            without = sidecar.resident_mb()
        secret = _make_keys(database, range(_KEYS // 10))
        with _sidecar(lab, database) as sidecar:
            yield Row(f"Memory that {_KEYS // 10:,} keys add", "MB", sidecar.resident_mb() - without)
        _make_keys(database, range(_KEYS // 10, _KEYS))
        with _sidecar(lab, database) as sidecar:
            yield Row(f"Memory that {_KEYS:,} keys add", "MB", sidecar.resident_mb() - without, ("<", 60))
            before = _counted(database, "api_keys", "seq_tup_read + idx_tup_fetch")
            again = _counted(database, "api_keys", "seq_tup_read + idx_tup_fetch") - before
            yield Row("Keys that refreshes read again", "rows", again, ("<", 1))
        with _sidecar(lab, database, ttl=3600) as sidecar:
            good = _allows(sidecar, secret, pb.REASON_POLICY_ALLOWS)
            calls = {"key": good, "plain": sidecar.ask(*workload.question(0))[1]}
            contenders = {name: lambda _, call=call: h2load.latencies(call, 500) for name, call in calls.items()}
            times = alternate(contenders, lab.effort(71, 9), warm_up=True)
            name = f"Allows p50 with one of {_KEYS:,} keys"
            yield compare(name, "µs", p50(times["key"]), "a plain Allows", p50(times["plain"]), ("≤", 1.1))
            yield from _wrong_keys(lab, sidecar, database, good, alone=median(p50(times["key"])))


def _wrong_keys(lab, sidecar, database, good, alone):
    """The worst kind: each claims to be newer than any that the sidecar knows."""
    wrong = _allows(sidecar, new_secret(int(time.time() * 1000)), pb.REASON_KEY_UNKNOWN)
    before, seconds = _counted(database, "key_revision", "seq_scan + idx_scan"), lab.effort(20, 5)
    with _sending(sidecar, wrong, seconds) as load:
        time.sleep(1)
        beside = p50([h2load.latencies(good, 1000)])
        require(load.poll() is None, "the wrong keys ended before the measurement did")
    reads = _counted(database, "key_revision", "seq_scan + idx_scan") - before
    name = f"{_WRONG_A_SECOND:,} wrong keys a second"
    # One read starts the first second, and another answers the calls that wait at the end of the last.
    yield Row(f"Database reads for {name}", "a second", (reads - 1) / seconds, ("≤", 1))
    yield compare(f"Allows p50 with a good key, beside {name}", "µs", beside, "alone", [alone], ("≤", 1.2))


def _sidecar(lab, database, ttl=_TTL_SECONDS):
    sidecar = Sidecar(lab, database=database.url())
    sidecar.environ["PDP_TTL"] = str(ttl)
    return sidecar


def _make_keys(database, numbers):
    """Returns the secret of the first. Key 0 is of the workload's first team."""
    store, actor = Database(database.url(), patient=True), Principal.parse("system:bench")
    store.verify()
    for first in reversed(numbers[::MAX_KEYS_AT_ONCE]):
        drafts = [
            keys.KeyRecord(
                ApiKey(team=workload.team(n % 1000), user=f"person-{n}@corp.example", until=2e9), "laptop"
            )
            for n in range(first, first + MAX_KEYS_AT_ONCE)
        ]
        made = store.write(lambda connection, drafts=drafts: keys.create(connection, actor, drafts))
    store.close()
    return made[0][0]


def _allows(sidecar, secret, reason):
    request = pb.AllowsRequest(caller=pb.Caller(key=secret), model=workload.question(0)[1])
    reply, call = sidecar.grpc_call("/pdp.v1.DecisionService/Allows", request, pb.AllowsResponse)
    require(reply.reason == reason, f"a key got {pb.Reason.Name(reply.reason)}")
    return call


def _counted(database, table, counts):
    time.sleep(_STATISTICS_SECONDS)
    [(count,)] = database.sql(f"SELECT {counts} FROM pg_stat_user_tables WHERE relname = '{table}'")
    return count


@contextmanager
def _sending(sidecar, call, seconds):
    """It ends by itself."""
    (body := sidecar.folder / "wrong").write_bytes(call.body)
    pace = f"-D{seconds}", f"-c{_CONNECTIONS}", "-m100", f"--rps={_WRONG_A_SECOND / _CONNECTIONS}"
    with subprocess.Popen(
        [machine.h2load(), *pace, *call.flags, "-d", body, call.url], stdout=subprocess.DEVNULL
    ) as load:
        yield load
