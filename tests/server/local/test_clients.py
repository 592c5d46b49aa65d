"""Clients that share no code with the server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.programs import ROOT, from_npm, program

ASK = json.dumps({"caller": {"team": "ml"}, "model": "small"})
ALLOWS = "pdp.v1.DecisionService/Allows"
on_both_listeners = pytest.mark.parametrize("listener", ["address", "local_address"])
NODE_CLIENT = """
const grpc = require("@grpc/grpc-js"), [address, protos] = process.argv.slice(1);
const loaded = require("@grpc/proto-loader").loadSync("pdp/v1/decision.proto", {includeDirs: [protos]});
const options = {"grpc.default_compression_algorithm": 2, "grpc.enable_http_proxy": 0};
const {DecisionService} = grpc.loadPackageDefinition(loaded).pdp.v1;
const client = new DecisionService(address, grpc.credentials.createInsecure(), options);
const ask = (request) => new Promise((done) => client.Allows(request, (error, answer) => done(error ?? answer)));
(async () => {
  const caller = {team: "ml"}, stream = client.DecideStream(), streamed = [];
  for (const model of ["small", "large"]) stream.write({question: {allows: {caller, model}}});
  stream.end();
  for await (const reply of stream) streamed.push(Boolean(reply.answer.allows.allowed));
  const {allowed} = await ask({caller, model: "small"}), {code, details} = await ask({caller, model: "é% "});
  console.log(JSON.stringify({allowed, streamed, code, details}));
  client.close();
})();
"""


def run(*command, **environ):
    options = {"capture_output": True, "text": True, "timeout": 120, "cwd": ROOT}
    return subprocess.run(command, env={**os.environ, "no_proxy": "*", "NO_PROXY": "*", **environ}, **options)


@on_both_listeners
def test_grpcurl_describes_and_calls_through_reflection(sidecar, listener):
    grpcurl, address = [program("grpcurl"), "-plaintext"], getattr(sidecar, listener)
    described = run(*grpcurl, address, "describe")
    assert described.returncode == 0, described.stderr
    for service in ("pdp.v1.MeterService", "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"):
        assert f"{service} is a service" in described.stdout
    assert json.loads(run(*grpcurl, "-d", ASK, address, ALLOWS).stdout)["allowed"]
    assert "caller needs a team" in run(*grpcurl, "-d", "{}", address, ALLOWS).stderr


@on_both_listeners
@pytest.mark.parametrize("reflection", ["grpc-v1", "grpc-v1alpha"])
def test_buf_curl(sidecar, listener, reflection):
    buf = [Path(sys.executable).with_name("buf"), "curl", "--protocol", "grpc", "--http2-prior-knowledge"]
    result = run(*buf, "--reflect-protocol", reflection, "-d", ASK, f"http://{getattr(sidecar, listener)}/{ALLOWS}")
    assert result.returncode == 0 and json.loads(result.stdout)["allowed"], result.stderr


@pytest.mark.parametrize("version", ["--http1.1", "--http2", "--http2-prior-knowledge"])
def test_curl(sidecar, version):
    result = run(program("curl"), "-sS", version, "--json", ASK, f"http://{sidecar.local_address}/{ALLOWS}")
    assert result.returncode == 0 and json.loads(result.stdout)["allowed"], result.stderr


def test_node(sidecar):
    modules = from_npm("@grpc/grpc-js@1", "@grpc/proto-loader@0.8")
    result = run(
        program("node", "nodejs"), "-e", NODE_CLIENT, sidecar.local_address, "proto", NODE_PATH=str(modules)
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "allowed": True,
        "streamed": [True, False],
        "code": 3,
        "details": "model has a space at one end: 'é% '",
    }
