"""Allows for a member of two groups, in a small company and in a very large one."""

import yaml

from bench import h2load, require, workload
from bench.report import compare
from bench.rounds import alternate, p50
from bench.servers.sidecar import Sidecar
from harness.policies import deny, policy, save
from pdp.v1 import decision_pb2 as pb

FEW, MANY = 10, 2000
MEMBERS_A_GROUP = {FEW: 1, MANY: 50}


def measure(lab):
    with Company(lab, FEW) as few, Company(lab, MANY) as many:
        contenders = {
            MANY: lambda number: h2load.latencies(many.member_call(number), 1000),
            FEW: lambda number: h2load.latencies(few.member_call(number), 1000),
        }
        times = alternate(contenders, lab.effort(15, 3), warm_up=True)
    large, small = (f"{groups:,} groups of {groups * MEMBERS_A_GROUP[groups]:,} members" for groups in (MANY, FEW))
    yield compare(f"Allows p50 at {large}", "µs", p50(times[MANY]), f"at {small}", p50(times[FEW]), ("≤", 1.1))


class Company(Sidecar):
    """Ten teams, and groups that each deny one model to their members."""

    def __init__(self, lab, groups):
        super().__init__(lab, policies=10, files=1)
        self.groups = groups
        declared = {
            _group(number): {"users": [_member(number, place) for place in range(MEMBERS_A_GROUP[groups])]}
            for number in range(groups)
        }
        self.save("pdp.yaml", yaml.dump({"groups": declared}, Dumper=yaml.CSafeDumper))
        self.command += ["--config", self.folder / "pdp.yaml"]
        denials = (policy(name, deny(workload.preview(0)), group=name) for name in declared)
        save(self.folder / "policies/groups.yaml", *denials)

    def is_ready(self):
        status, _ = self.grpc_call("/pdp.v1.DecisionService/Status", pb.StatusRequest(), pb.StatusResponse)
        require(status.policies == self.policies + self.groups, f"pdp loaded only {status.policies} policies")
        return True

    def member_call(self, round_number):
        """The config lists the caller in one group, and the gateway asserts another."""
        listed, asserted = ((round_number * 7919 + step) % self.groups for step in (0, 1))
        team, model = workload.question(self.team_of_round(round_number))
        caller = pb.Caller(team=team, user=_member(listed, 0), groups=[_group(asserted)])

        def ask(model):
            request = pb.AllowsRequest(caller=caller, model=model)
            return self.grpc_call("/pdp.v1.DecisionService/Allows", request, pb.AllowsResponse)

        denied_by = ask(workload.preview(0))[0].denied_by
        require(denied_by == f"{_group(min(listed, asserted))}/r0", f"a group's deny did not bind {caller.user}")
        reply, call = ask(model)
        require(reply.allowed, f"pdp denied {model} to {caller.user}")
        return call


def _group(number):
    return f"group_{number:04}"


def _member(group, place):
    return f"user_{group:04}_{place:02}"
