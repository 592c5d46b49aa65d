"""OPA's REST API, over HTTP/1.1 and HTTP/2."""

from bench import h2load, machine, workload
from bench.servers.base import PolicyServer


class Opa(PolicyServer):
    def __init__(self, lab, policies=1000, files=1):
        super().__init__(lab, policies)
        self._file_size = policies // files
        self.save("policies/gateway.rego", workload.REGO)
        for number in range(0, policies, self._file_size):
            self.edit(number, revision=0)
        self.command = [machine.opa(), "run", "--server", "--addr", self.address, "--h2c", "--skip-version-check"]
        self.command += [
            "--log-level=error",
            "--optimize-store-for-read-speed",
            "--watch",
            self.folder / "policies",
        ]

    def edit(self, number, revision):
        """Rewrite the file that holds this team's data."""
        first = number - number % self._file_size
        self.save(f"policies/{first:06}.json", workload.opa_data(range(first, first + self._file_size), revision))

    def json_question(self, team, model):
        return "/v1/data/gateway/allow", {"input": {"team": team, "model": model}}, "result"

    def ask(self, team, model, flags=h2load.JSON_HTTP1):
        path, request, verdict = self.json_question(team, model)
        reply, call = self.json_call(path, request, flags)
        return reply[verdict], call

    def ask_many(self, questions):
        request = {"input": [{"team": team, "model": model} for team, model in questions]}
        reply, call = self.json_call("/v1/data/gateway/allowed_places", request)
        return [place in reply["result"] for place in range(len(questions))], call
