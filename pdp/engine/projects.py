"""ProjectService. Roles are never cached, so that a revocation holds at once on every sidecar."""

from pdp.core import roles
from pdp.core.names import check_project
from pdp.engine import wire
from pdp.engine.methods import blocks
from pdp.engine.recorder import Recorder
from pdp.engine.records import DecisionRecord
from pdp.live.state import State
from pdp.store import projects
from pdp.v1 import project_pb2 as pb


class Projects:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self._state = state
        self._recorder = recorder

    @blocks
    def Authorize(self, request: pb.AuthorizeRequest) -> pb.AuthorizeResponse:
        project = request.project and check_project(request.project, "project")
        subject = wire.subject_of(request.subject)
        needed = roles.least_role(request.permission)
        expected = None
        if request.HasField("expected_fence"):
            expected = roles.Fence(request.expected_fence.project_version, request.expected_fence.binding_version)
        standing = None
        if project:
            standing = self._state.database.read(lambda connection: projects.standing(connection, project, subject))
        effect, reason = roles.authorize(project, subject, needed, standing, expected)
        record = DecisionRecord(method="Authorize", allowed=effect is roles.Effect.ALLOW, reason=reason)
        record.update({"project": project, "subject": str(subject), "permission": request.permission})
        self._recorder.record(self._state.holder.snapshot, record)
        fence = pb.Fence(**standing.fence._asdict()) if standing else None
        return pb.AuthorizeResponse(effect=pb.Effect.ValueType(effect), reason=reason, fence=fence)
