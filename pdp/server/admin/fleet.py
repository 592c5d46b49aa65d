"""The caller, the sidecars and the receivers of alerts."""

from pdp import __version__
from pdp.core.roles import Actor
from pdp.engine import wire
from pdp.server.admin.base import Calls
from pdp.v1 import fleet_pb2 as pb


class FleetCalls(Calls):
    def GetIdentity(self, request: pb.GetIdentityRequest, actor: Actor) -> pb.GetIdentityResponse:
        return pb.GetIdentityResponse(
            subject=wire.subject_message(actor.subject),
            super_admin=actor.super_admin,
            viewer=actor.viewer,
            teams=sorted(actor.teams),
            version=__version__,
            timezone=str(self._state.holder.snapshot.deployment.timezone),
            today=self._today.isoformat(),
        )
