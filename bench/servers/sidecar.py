"""`pdp serve` with its default settings, apart from addresses and paths. `address` is its local listener."""

import sys
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from bench import require, workload
from bench.servers.base import HOST, PolicyServer
from harness.releases import released_python
from harness.waiting import free_port
from pdp.v1 import decision_pb2 as pb
from pdp.v1.meter_pb2 import AdmitRequest, Usage

_SERVICE = "/pdp.v1.DecisionService"


def allows_request(team, model):
    return pb.AllowsRequest(caller=pb.Caller(team=team), model=model)


def admit_request(number):
    team, model = workload.question(number)
    estimate = Usage(tokens=workload.TOKENS, micro_usd=workload.MICRO_USD)
    return AdmitRequest(caller=pb.Caller(team=team), model=model, estimate=estimate)


class Sidecar(PolicyServer):
    def __init__(self, lab, policies=1000, files=100, database=None):
        super().__init__(lab, policies)
        self.files = files
        self.grpcio_address = f"{HOST}:{free_port()}"
        self._http = f"{HOST}:{free_port()}"
        # Those that a section adds to the workload.
        self.other_policies = 0
        self.command = [sys.executable, "-m", "pdp", "serve", "--policies", self.folder / "policies"]
        self.command += ["--local-listen", self.address, "--listen", self.grpcio_address]
        self.command += ["--admin-listen", f"{HOST}:{free_port()}", "--http-listen", self._http]
        self.command += ["--state-dir", self.folder / "state"]
        # With no cap, UsageCap would have nothing to decide.
        self.environ = {"PDP_USAGE_CAP_5H_PCT": "80", "PDP_USAGE_CAP_WEEK_PCT": "90"}
        if database:
            self.environ["PDP_DATABASE"] = database
        self.edit_all(revision=0)

    def of_release(self, version):
        self.command[:1] = [released_python(version), "-P"]
        return self

    def edit(self, number, revision):
        """Rewrite the file that holds this policy. Every policy in it changes."""
        size = self.policies // self.files
        first = number - number % size
        self.save(f"policies/{first:06}.yaml", workload.pdp_file(range(first, first + size), revision))

    def edit_all(self, revision):
        for number in range(0, self.policies, self.policies // self.files):
            self.edit(number, revision)

    def is_ready(self):
        status, _ = self.grpc_call(f"{_SERVICE}/Status", pb.StatusRequest(), pb.StatusResponse)
        expected = self.policies + self.other_policies
        require(status.policies == expected, f"pdp loaded {status.policies} of {expected} policies")
        require(not status.database.error, f"pdp cannot read its database: {status.database.error}")
        return True

    def ask(self, team, model):
        reply, call = self.grpc_call(f"{_SERVICE}/Allows", allows_request(team, model), pb.AllowsResponse)
        require(reply.reason != pb.REASON_NO_POLICY, f"pdp holds no policy for {team}")
        return reply.allowed, call

    def json_question(self, team, model):
        """The path, the request, and the reply's field that holds the verdict."""
        return f"{_SERVICE}/Allows", {"caller": {"team": team}, "model": model}, "allowed"

    def json_allows_call(self, round_number):
        path, request, _ = self.json_question(*workload.question(self.team_of_round(round_number)))
        reply, call = self.json_call(path, request)
        require(reply["allowed"], f"pdp denied {request}")
        return call

    def on_grpcio(self, call):
        """The same gRPC call, to `listen`."""
        return replace(call, url=call.url.replace(self.address, self.grpcio_address))

    def ask_many(self, questions):
        request = pb.DecideRequest(questions=[pb.Question(allows=allows_request(*each)) for each in questions])
        reply, call = self.grpc_call(f"{_SERVICE}/Decide", request, pb.DecideResponse)
        require(all(answer.HasField("allows") for answer in reply.answers), "Decide left a question unanswered")
        return [answer.allows.allowed for answer in reply.answers], call

    def team_limits_call(self, round_number):
        number = self.team_of_round(round_number)
        request = pb.TeamLimitsRequest(team=workload.team(number))
        reply, call = self.grpc_call(f"{_SERVICE}/TeamLimits", request, pb.TeamLimitsResponse)
        require(reply.rpm.value == workload.rpm(number), f"TeamLimits gave the wrong rpm for {request.team}")
        return call

    def usage_cap_call(self, round_number):
        """Asks about a credential that has a reading under each cap."""

        def ask(utilization=None, dry_run=False):
            request = pb.UsageCapRequest(credential=f"credential-{round_number}", dry_run=dry_run)
            for window in ("five_hour", "seven_day") if utilization else ():
                request.readings.add(window=window, utilization=utilization)
            return self.grpc_call(f"{_SERVICE}/UsageCap", request, pb.UsageCapResponse)

        require(ask(0.95, dry_run=True)[0].blocked, "UsageCap did not block a credential past its caps")
        ask(0.5)
        reply, call = ask()
        require(not reply.blocked, "UsageCap blocked a credential under its caps")
        return call

    def admitted(self):
        return self._metric("pdp_decisions_total", method="Admit", allowed="true")

    def waits(self):
        return self._metric("pdp_admit_waits_total")

    def _metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        with build_opener(ProxyHandler({})).open(f"http://{self._http}/metrics", timeout=60) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        require(samples, f"pdp has no metric {name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
