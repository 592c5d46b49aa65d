"""The administrators' side: writes, and how each of them ended."""

from itertools import count

import grpc

from drill.fleet import PATIENCE_SECONDS
from drill.oracle import TEAMS, stamped_record
from drill.promises import Outcome, Write
from pdp.v1 import admin_pb2 as pb
from pdp.v1 import common_pb2, decision_pb2

# Its record is never deleted, so a snapshot with the database read never shares an id with one without.
ANCHORED = TEAMS[0]
_REFUSALS = {grpc.StatusCode.ABORTED, grpc.StatusCode.NOT_FOUND}


class Administrators:
    def __init__(self, evidence):
        self.writes = []
        self._evidence = evidence
        self._stamps = count(1000)

    def any_write(self, member, random):
        team = random.choice(TEAMS)
        match random.choice(["put"] * 4 + ["delete", "grant", "apply"]):
            case "delete" if team != ANCHORED:
                self.delete(member, team)
            case "grant":
                self.grant(member)
            case "apply":
                self.apply(member)
            case _:
                self.put(member, team)

    def put(self, member, team, expected_version=None):
        record = stamped_record(next(self._stamps))
        fields = record._asdict()
        blocks = fields.pop("budget_blocks")
        on_exceeded = decision_pb2.ON_EXCEEDED_BLOCK if blocks else decision_pb2.ON_EXCEEDED_WARN
        message = pb.Team(name=team, budget_on_exceeded=on_exceeded, **fields)
        request = pb.PutTeamRequest(team=message, expected_version=expected_version)
        write = self._send(member, "team.put", team, record.tokens_per_day, lambda: member.admin.PutTeam(request))
        if write.outcome is Outcome.ACKNOWLEDGED:
            with self._evidence.calling(member, "TeamLimits"):
                question = decision_pb2.TeamLimitsRequest(team=team)
                quota = member.decisions.TeamLimits(question, timeout=PATIENCE_SECONDS).tokens_per_day
                write.then_served = quota.value if quota.source == "database" else 0
        return write

    def delete(self, member, team):
        self._send(member, "team.delete", team, 0, lambda: member.admin.DeleteTeam(pb.DeleteTeamRequest(name=team)))

    def grant(self, member):
        stamp = next(self._stamps)
        subject = common_pb2.Subject(type=common_pb2.SUBJECT_TYPE_USER, id=str(stamp))
        request = pb.AppendRoleBindingRequest(
            project="default", subject=subject, role=pb.ROLE_VIEWER, mutation_id=str(stamp)
        )
        self._send(member, "role.grant", "", stamp, lambda: member.admin.AppendRoleBinding(request))

    def apply(self, member):
        stamp = next(self._stamps)
        change = pb.ServingChange(overrides={"values": {"reading_trust_seconds": stamp}})

        def preview_and_apply():
            digest = member.admin.PreviewServingConfig(pb.PreviewServingConfigRequest(change=change)).digest
            member.admin.ApplyServingConfig(pb.ApplyServingConfigRequest(change=change, digest=digest))

        self._send(member, "config.apply", "", stamp, preview_and_apply)

    def _send(self, member, action, team, stamp, call):
        write = Write(action, team, stamp, self._evidence.round)
        self.writes.append(write)
        with self._evidence.calling(member, action):
            try:
                call()
                write.outcome = Outcome.ACKNOWLEDGED
            except grpc.RpcError as error:
                if error.code() in _REFUSALS:
                    write.outcome = Outcome.REFUSED
                elif error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
        return write
