"""ProjectService. Roles are never cached, so that a revocation holds at once on every sidecar."""

from grpc import ServicerContext

from pdp.core import roles
from pdp.core.names import check_project
from pdp.live.state import State
from pdp.server import wire
from pdp.server.decision_log import DecisionLog
from pdp.server.metrics import Metrics
from pdp.store import projects
from pdp.v1 import project_pb2 as pb


class ProjectService:
    def __init__(self, state: State, metrics: Metrics, decision_log: DecisionLog | None) -> None:
        self._state = state
        self._counts = metrics.decisions("Authorize")
        self._log = decision_log

    def Authorize(self, request: pb.AuthorizeRequest, _: ServicerContext) -> pb.AuthorizeResponse:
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
        allowed = effect is roles.Effect.ALLOW
        self._counts[allowed, reason] += 1
        if self._log:
            details = {"project": project, "subject": str(subject), "permission": request.permission}
            self._log.record(self._state.holder.snapshot, "Authorize", allowed, reason, **details)
        fence = pb.Fence(**standing.fence._asdict()) if standing else None
        return pb.AuthorizeResponse(effect=pb.Effect.ValueType(effect), reason=reason, fence=fence)
