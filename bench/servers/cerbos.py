"""Cerbos over gRPC, with its disk store."""

import json

from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from bench import machine, workload
from bench.servers.base import HOST, PolicyServer
from harness.waiting import free_port

_SERVICE = "cerbos.svc.v1.CerbosService"
_EFFECT_ALLOW = 1


class Cerbos(PolicyServer):
    def __init__(self, lab, policies=1000):
        super().__init__(lab, policies)
        config = {
            "server": {"grpcListenAddr": self.address, "httpListenAddr": f"{HOST}:{free_port()}"},
            "storage": {
                "driver": "disk",
                "disk": {"directory": str(self.folder / "policies"), "watchForChanges": True},
            },
            "compile": {"cacheSize": policies},
            "schema": {"enforcement": "none"},
            "audit": {"enabled": False},
            "telemetry": {"disabled": True},
        }
        self.save("config.yaml", json.dumps(config))
        self.command = [machine.cerbos(), "server", "--config", self.folder / "config.yaml", "--log-level=error"]
        self.environ = {"CERBOS_NO_TELEMETRY": "1"}
        for number in range(policies):
            self.edit(number, revision=0)

    def edit(self, number, revision):
        """Cerbos takes one policy a file."""
        self.save(f"policies/{number:06}.yaml", workload.cerbos_file(number, revision))

    def is_ready(self):
        # Its messages come from its reflection service, so no stubs are kept here.
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(self.channel))
        method = pool.FindServiceByName(_SERVICE).methods_by_name["CheckResources"]
        self._request, self._reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        return True

    def ask(self, team, model):
        [allowed], call = self.ask_many([(team, model)])
        return allowed, call

    def ask_many(self, questions):
        request = self._request(
            principal={"id": "caller", "roles": ["member"]},
            resources=[
                {"resource": {"kind": team, "id": "models"}, "actions": [model]} for team, model in questions
            ],
        )
        reply, call = self.grpc_call(f"/{_SERVICE}/CheckResources", request, self._reply)
        results = zip(reply.results, questions, strict=True)
        return [result.actions[model] == _EFFECT_ALLOW for result, (_, model) in results], call
