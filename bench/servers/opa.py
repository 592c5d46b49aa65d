"""OPA's REST API, over HTTP/1.1 and HTTP/2."""

import json
from urllib.request import ProxyHandler, build_opener

from bench import h2load, machine, workload
from bench.servers.base import PolicyServer


class Opa(PolicyServer):
    def __init__(self, lab, policies=1000):
        super().__init__(lab, policies)
        self.save("policies/gateway.rego", workload.REGO)
        self.save("policies/data.json", workload.opa_data(policies))
        self.command = [machine.opa(), "run", "--server", "--addr", self.address, "--h2c", "--skip-version-check"]
        self.command += ["--log-level=error", "--optimize-store-for-read-speed", self.folder / "policies"]

    def ask(self, team, model, flags=h2load.JSON_HTTP1):
        url = f"http://{self.address}/v1/data/gateway/allow"
        body = json.dumps({"input": {"team": team, "model": model}}).encode()
        with build_opener(ProxyHandler({})).open(url, body, timeout=60) as response:
            reply = response.read()
        return json.loads(reply)["result"], h2load.Call(url, body, flags, len(reply))
