"""A server process on the servers' core."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import grpc
import psutil

from bench import Broken, h2load, require, workload
from harness.programs import ROOT
from harness.sidecars import clean_environ
from harness.waiting import free_port

HOST = "127.0.0.1"
_PATIENCE_SECONDS = 300
_CHECKED_ANSWERS = 100


class Server:
    """Runs for the length of a `with`. A subclass sets `command` and `environ`."""

    def __init__(self, lab):
        self.name = type(self).__name__
        self.folder = Path(tempfile.mkdtemp(prefix=self.name, dir=lab.folder))
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.command, self.environ = [], {}
        self._core = lab.server_core

    def __enter__(self):
        command = ["taskset", "-c", self._core, *self.command]
        started = time.monotonic()
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=ROOT, env=clean_environ(**self.environ), stdout=log, stderr=log
            )
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        try:
            # The port first: a channel that fails to connect backs off, which would count as boot time.
            self.wait_until(self._listens, "listen")
            self.wait_until(self.is_ready, "become ready")
            self.boot_seconds = time.monotonic() - started
            self.check_answers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        return True

    def check_answers(self):
        """Raise Broken if the server does not answer as the workload says."""

    def wait_until(self, condition, what):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Broken(f"{self.name} did not {what}:\n{(self.folder / 'log').read_text()[-2000:]}")
            time.sleep(0.01)

    def grpc_call(self, method, request, reply_class):
        """The reply, and the same call for h2load to repeat."""
        message = request.SerializeToString()
        reply = self.channel.unary_unary(method)(message, timeout=60)
        frame = b"\0" + len(message).to_bytes(4) + message
        call = h2load.Call(f"http://{self.address}{method}", frame, h2load.GRPC, 5 + len(reply))
        return reply_class.FromString(reply), call

    def json_call(self, path, request, flags=h2load.JSON_HTTP1):
        """The reply, and the same call for h2load to repeat."""
        url, body = f"http://{self.address}{path}", json.dumps(request).encode()
        post = Request(url, body, {"content-type": "application/json"})
        with build_opener(ProxyHandler({})).open(post, timeout=60) as response:
            reply = response.read()
        return json.loads(reply), h2load.Call(url, body, flags, len(reply))

    def save(self, name, text):
        """By renaming into place, so that no server sees half a file."""
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / "draft").write_text(text)
        os.replace(self.folder / "draft", self.folder / name)

    def resident_mb(self):
        """With child processes."""
        parent, total = psutil.Process(self.process.pid), 0
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 1e6

    def cpu_seconds(self):
        """With child processes that have ended."""
        times = psutil.Process(self.process.pid).cpu_times()
        return times.user + times.system + times.children_user + times.children_system

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class PolicyServer(Server):
    """Holds the workload. A subclass gives `ask(team, model)`, which returns the verdict and the call."""

    def __init__(self, lab, policies):
        super().__init__(lab)
        self.policies = policies

    def check_answers(self):
        for question, answer in zip(*workload.mixed_questions(self.policies, _CHECKED_ANSWERS), strict=True):
            require(self.ask(*question)[0] is answer, f"{self.name} gave the wrong answer for {question}")

    def allows_call(self, round_number, **options):
        """A call that is allowed, about a different team each round."""
        question = workload.question(self.team_of_round(round_number))
        allowed, call = self.ask(*question, **options)
        require(allowed, f"{self.name} denied {question}")
        return call

    def team_of_round(self, round_number):
        return round_number * 7919 % self.policies

    def serves(self, number, revision):
        """Whether that revision of that policy is the one in force."""
        return self.ask(workload.team(number), workload.preview(revision))[0]
