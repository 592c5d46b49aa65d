"""The journal, with real files and a real ledger. A process is killed by leaving its objects behind."""

import os
import resource
import shutil
import signal
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from harness.policies import concurrency, policy, quota, usd
from pdp.core.access import Caller
from pdp.core.errors import NotFound, Unavailable
from pdp.core.metering import events
from pdp.core.metering.books import Books
from pdp.core.metering.calls import Estimate, Model, Request, Tab, Usage
from pdp.core.metering.charges import Charge, Pricing, Spend
from pdp.core.prices import Price, Rates
from pdp.live import journal
from pdp.live.metering import LiveMeter
from pdp.units import Units
from tests.support.fleet import money
from tests.support.memory_ledger import MemoryLedger
from tests.support.snapshots import snapshot_of

SNAPSHOT = snapshot_of(policy("p", usd(250), usd(99, per="user"), quota(10**6), concurrency(50), team="ml"))
ML = money(team="ml")


class Killed(BaseException):
    pass


class Pod:
    def __init__(self, folder, clock):
        self.folder, self.clock, self.ledger, self.live = folder, clock, MemoryLedger(clock.time), None

    def boot(self):
        self.live = LiveMeter(SimpleNamespace(snapshot=SNAPSHOT), None, self.ledger, self.clock, self.folder)
        self.live.open()
        return self

    def kill(self):
        """Its files are closed, and nothing more is written."""
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}").startswith(str(self.folder)):
                    os.close(int(name))
        return self

    def admit(self, micro_usd=1_000_000, price=None, **more):
        request = Request(Caller("ml", "kim"), (Model("m", price),), (Estimate(micro_usd, 10, 10),), **more)
        outcome = self.live.admit(SNAPSHOT, request)
        self.run(0)
        return (outcome.result() if isinstance(outcome, Future) else outcome).ticket

    def settle(self, ticket, micro_usd=20_000, kinds=None):
        return self.live.settle(ticket, [Usage("", micro_usd, 1, kinds)], False, "", Pricing())

    def run(self, seconds=11):
        self.clock.advance(seconds)
        while self.live.renew():
            pass

    def files(self):
        return sorted(path.suffix for path in self.folder.iterdir())

    def stop(self):
        """The team's spend, its estimated part, and what is still held."""
        self.live.close()
        spent, estimated, held, forfeited, *_ = self.ledger.balance(ML, self.clock.time())
        return spent, estimated, held + forfeited


@pytest.fixture
def pod(tmp_path, clock):
    pod = Pod(tmp_path / "state", clock).boot()
    yield pod
    pod.kill()


def busy(pod):
    """One call that is reported, one that is only settled, and one that is open."""
    pod.settle(pod.admit())
    pod.run()
    pod.settle(pod.admit())
    return pod.admit()


@contextmanager
def killed_at(step, pod, monkeypatch):
    """Each write, rename, deletion and transaction is two steps: just before it, and just after."""
    steps = count()

    def fatal(function):
        def call(*arguments, **options):
            if next(steps) >= step:
                raise Killed
            result = function(*arguments, **options)
            if next(steps) >= step:
                raise Killed
            return result

        return call

    with monkeypatch.context() as patch:
        for owner, names in (
            (os, ["replace", "unlink", "fsync"]),
            (journal, ["_write"]),
            (pod.ledger, ["renew", "adopt"]),
        ):
            for name in names:
                patch.setattr(owner, name, fatal(getattr(owner, name)))
        yield


def test_a_kill_at_any_step_of_a_life_loses_nothing_and_counts_nothing_twice(tmp_path, clock, monkeypatch):
    for step in count():
        pod = Pod(tmp_path / str(step), clock).boot()
        tickets = [busy(pod), pod.admit()]
        pod.kill()
        try:
            with killed_at(step, pod, monkeypatch):
                pod.boot().settle(tickets[0])
                pod.run()
                pod.live.keepers.adopted[0].journal.rewrite(pod.live.lock)
                pod.live.close()
                pod.boot().settle(tickets[1])
                pod.run()
                pod.live.close()
        except Killed:
            pod.kill().boot()
        else:
            break
        for ticket in tickets:
            with suppress(NotFound):  # Its books were finished, so it had been settled.
                pod.settle(ticket)
        pod.run()
        assert (pod.stop(), pod.live.warnings()) == ((80_000, 0, 0), []), step
        assert not any(pod.ledger.leases.values()) and ".journal" not in pod.files()
    assert step > 60


def test_adopted_tickets_stay_reserved_keep_their_price_and_answer_a_retried_admit(pod):
    price = Price((Rates({"input_tokens": 10**6, "output_tokens": 2 * 10**6}),))
    ticket = pod.admit(98_000_000, price, request_id="r")
    pod.kill().boot()
    assert pod.ledger.balance(ML, pod.clock.time()).held == 98_000_000 and pod.live.open_tickets == 1
    assert (pod.admit(2_000_000), pod.admit(98_000_000, request_id="r")) == ("", ticket)
    pod.settle(ticket, None, Units(input_tokens=30, output_tokens=6))
    pod.run()
    assert pod.settle(ticket) is None and pod.files() == [".journal"]
    assert pod.stop() == (42, 0, 0) and pod.files() == []


def test_a_call_that_ends_with_its_process_is_charged_what_it_had_come_to(pod):
    pod.live.extend(pod.admit(), [Usage("", 54_000, 5)], Pricing())
    assert pod.kill().boot().stop() == (54_000, 54_000, 0)


def test_every_field_of_a_calls_lines_comes_back_whatever_its_text():
    odd = 'a "b" \\ é\n'
    books, encoder = Books("holder", b"secret"), events.Encoder()
    lines = [encoder.header(books, "machine")]
    books.journal = lambda event: lines.extend(encoder.line(event).splitlines(keepends=True))
    tab = Tab("2026-12-25", "ml", "kim", (), (Model(odd),), ())
    estimates, spend = (Estimate(1, 2, 3, 4, odd, 5),), Spend(*range(1, len(Spend._fields) + 1))
    books.open("1", 10.5, tab, estimates, odd, 60.0)
    books.extend("1", 11.0, (Charge(odd, spend, odd), Charge("other", spend)))
    books.open("2", 11.5, tab, estimates, "")
    books.reserve("2", tab, (Estimate(6, 7, 8, 9, odd, 10),))
    books.open("3", 12.25, tab, estimates, odd + "3", 30.5)
    books.settle("2", (Charge(odd, spend, odd),), odd)

    replayed = events.replay(lines).books

    assert replayed.tickets["1"]._replace(tab=tab) == books.tickets["1"]
    assert replayed.tickets["3"]._replace(tab=tab) == books.tickets["3"]
    assert replayed.so_far == books.so_far
    assert replayed.parked[odd]._replace(tab=tab) == books.parked[odd]


def test_a_live_processs_journal_is_left_alone(pod, clock):
    ticket, neighbour = busy(pod), Pod(pod.folder, clock)
    neighbour.ledger = pod.ledger
    with pytest.raises(NotFound):
        neighbour.boot().settle(ticket)
    neighbour.stop()
    pod.settle(ticket)
    assert pod.stop() == (60_000, 0, 0)


def flip_a_bit(data):
    return data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-5], "torn"),
        (lambda data: data[:-1], "torn"),
        (flip_a_bit, "corrupt"),
        (lambda data: data + bytes(4096), "corrupt"),
        (lambda data: b"some other program's file\n", "corrupt"),
        (lambda data: b"".join(data.splitlines(True)[1:]), "not a journal"),
        (lambda data: data + data.splitlines(True)[-2], "do not follow"),
        (lambda data: b"".join(data.splitlines(True)[:5]), "old copy"),
    ],
)
def test_a_damaged_journal_is_set_aside_and_the_forfeit_stands(pod, damage, cause):
    busy(pod)
    [path], held = pod.folder.iterdir(), pod.ledger.balance(ML, 0).held
    path.write_bytes(damage(path.read_bytes()))
    [warning] = pod.kill().boot().live.warnings()
    assert "set aside" in warning and cause in warning
    assert pod.stop() == (20_000, 0, held) and pod.files() == [".set-aside"]


def test_a_journal_of_a_later_release_is_left_whole_for_that_release(pod, monkeypatch):
    ticket = busy(pod)
    with monkeypatch.context() as earlier:
        earlier.setattr(events, "FORMAT", events.FORMAT - 1)
        [warning] = pod.kill().boot().live.warnings()
        assert "a later release wrote it" in warning and pod.stop()[0] == 20_000
    pod.boot().settle(ticket)
    assert pod.stop() == (60_000, 0, 0)


def test_a_journal_past_the_size_limit_is_set_aside_unread(pod):
    busy(pod)
    os.truncate(next(pod.folder.iterdir()), 100 * journal.MAX_BYTES)
    assert "larger than the limit of 1 GiB" in pod.kill().boot().live.warnings()[0]


def test_a_journal_of_another_database_is_not_counted(pod, clock):
    busy(pod)
    pod.kill().ledger = MemoryLedger(clock.time)
    assert "another database" in pod.boot().live.warnings()[0]
    assert pod.stop() == (0, 0, 0)


def test_a_journal_that_no_database_ever_answered_is_counted_once(tmp_path, clock, monkeypatch):
    pod = Pod(tmp_path / "state", clock)
    with monkeypatch.context() as patch:
        patch.setattr(pod.ledger, "renew", Mock(side_effect=Unavailable("it is read-only")))
        request = Request(Caller("web", ""), (Model("m"),), (Estimate(1000),))
        pod.settle(pod.boot().live.admit(SNAPSHOT, request).ticket)
        pod.run()
    shutil.copytree(pod.kill().folder, tmp_path / "twin")
    twin = Pod(tmp_path / "twin", clock)
    twin.ledger = pod.ledger
    assert pod.boot().live.warnings() == [] and "old copy" in twin.boot().live.warnings()[0]
    assert pod.stop() == twin.stop() and pod.ledger.totals[money(team="web")].spent == 20_000


def test_of_two_copies_of_a_journal_only_one_counts(pod, tmp_path, clock):
    ticket, twin = busy(pod), Pod(tmp_path / "twin", clock)
    twin.ledger = pod.ledger
    shutil.copytree(pod.folder, twin.folder)
    shutil.copy(next(pod.folder.iterdir()), pod.folder / "renamed.journal")
    pod.kill().boot().settle(ticket)
    assert "old copy" in twin.boot().live.warnings()[0] and "another name" in pod.live.warnings()[0]
    twin.stop()
    assert pod.stop() == (60_000, 0, 0)


def test_a_process_whose_journal_was_adopted_elsewhere_begins_anew(pod, tmp_path, clock):
    ticket, twin = busy(pod), Pod(tmp_path / "twin", clock)
    twin.ledger = pod.ledger
    shutil.copytree(pod.folder, twin.folder)
    twin.boot().settle(ticket)
    twin.stop()
    pod.run()
    assert "taken over" in pod.live.warnings()[0]
    pod.settle(pod.admit())
    assert pod.stop() == (80_000, 0, 0)


@pytest.mark.parametrize(("stopped", "ledger"), [(False, (20_000, 0)), (True, (60_000, 20_000))])
def test_after_a_reboot_only_a_journal_that_a_clean_stop_synced_counts(pod, monkeypatch, stopped, ledger):
    busy(pod)
    if stopped:
        pod.ledger.locked = {ML}  # So that the stop cannot report.
        monkeypatch.setattr("pdp.live.metering._DRAIN_SECONDS", 0.01)
        pod.stop()
        pod.ledger.locked = set()
        monkeypatch.undo()
    monkeypatch.setattr(journal, "_machine", lambda: "rebooted")
    assert bool(pod.kill().boot().live.warnings()) != stopped
    spent, estimated, held = pod.stop()
    assert ((spent, estimated), held == 0) == (ledger, stopped)


def test_a_full_disk_removes_the_journal_before_the_call_is_answered_and_it_comes_back(pod):
    ticket, [path] = busy(pod), pod.folder.iterdir()
    before, usual = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 10, before[1]))
    try:
        assert pod.settle(ticket)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, usual)
    assert pod.files() == [] and "there is no journal" in pod.live.warnings()[0]
    ticket = pod.admit()
    pod.live.keepers.tidy()
    assert pod.live.warnings() == []
    pod.kill().boot().settle(ticket)
    assert pod.stop() == (80_000, 0, 0)


def test_without_a_state_folder_that_can_be_written_it_runs_and_warns(tmp_path, clock):
    (tmp_path / "file").touch()
    pod = Pod(tmp_path / "file/state", clock).boot()
    pod.settle(pod.admit())
    assert "there is no journal" in pod.live.warnings()[0] and pod.stop() == (20_000, 0, 0)


def test_it_drops_what_the_database_has(pod, monkeypatch):
    monkeypatch.setattr(journal, "_REWRITE_BYTES", 10_000)
    for _ in range(20):
        for _ in range(50):
            pod.settle(pod.admit())
        pod.run()
        pod.live.keepers.tidy()
    [path] = pod.folder.iterdir()
    assert path.stat().st_size < 10_000 and path.stat().st_mode & 0o777 == 0o600
    assert pod.kill().boot().stop() == (20_000_000, 0, 0)
