import json
import re
import subprocess
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import yaml
from cryptography.x509 import IPAddress

from demo.provider import Provider
from deploy.values_schema import SET_BY_THE_CHART, values_schema
from harness.policies import allow, policy, usd
from harness.programs import ROOT
from harness.releases import COMMITS
from harness.waiting import eventually
from pdp import __version__
from tests.support.certificates import Authority
from tests.support.kubelet import Pod, install_image
from tests.support.kubernetes import api_server, fetch, helm
from tests.support.proxy import HAIKU, MESSAGES, OPUS, bearer, call

CHART = ROOT / "deploy/helm"
OWN_POD = yaml.safe_load((ROOT / "deploy/own-pod.yaml").read_text())
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
CONSOLE_SECRET = "a-secret-of-enough-length"
ASK = """
import os, pdp.client
client = pdp.client.Client(os.environ["PDP_LITELLM_ADDRESS"], timeout=30)
print(*(client.allows(team=team, model="other").allowed for team in ("web", "stranger")))
"""


def run_helm(folder, *arguments):
    process = helm(folder, *arguments)
    return process.communicate()[0], process.returncode


def policies(*models):
    return {"web.yaml": yaml.safe_dump(policy("web", allow(*models), usd(10), team="web"))}


def test_the_chart_lints_with_its_defaults_and_is_of_this_version(tmp_path):
    assert run_helm(tmp_path, "lint", "--strict", CHART)[1] == 0
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    assert OWN_POD["spec"]["initContainers"][0]["image"] == f"gateway-pdp:{__version__}"
    assert (CHART / "values.schema.json").read_text() == values_schema(), "run make schemas"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("gateway.replica=3", "replica"),
        ("gateway.stopSeconds=-1", "/gateway/stopSeconds"),
        ("gateway.resources.limits.memory=1GB", "/gateway/resources/limits/memory"),
        ("database.secret=postgresql://db", "/database/secret"),
        ("config.database=postgresql://db", "database"),
        ("config.providers.openai.key=sk", "/config/providers/openai"),
        ("config.teams.web.rpm=fast", "/config/teams/web/rpm"),
        ("config.signIn.issuer=https://login.example.com", "gatewayUrl"),
    ],
)
def test_a_wrong_value_is_refused_by_name(tmp_path, setting, named):
    output, status = run_helm(tmp_path, "template", "pdp", CHART, "--set", setting)
    assert status == 1 and named in output and "schema" in output


def in_the_hook(folder, values, *command):
    """Runs pdp on the config that the chart's hook is given."""
    (folder / "values.yaml").write_text(yaml.safe_dump(values))
    output, status = run_helm(folder, "template", "pdp", CHART, "-f", folder / "values.yaml")
    assert status == 0, output
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(output)}
    text = objects["ConfigMap", "pdp-migrate"]["data"]["pdp.yaml"]
    (folder / "pdp.yaml").write_text(text.replace("/etc/pdp/policies/pdp-policies", str(ROOT / "policies")))
    arguments = [sys.executable, "-m", "pdp", *command]
    return subprocess.run(arguments, env={"PDP_CONFIG": folder / "pdp.yaml"}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("config", "named"),
    [({"timezone": "Mars/Olympus"}, "timezone"), ({"providers": {"opnai": {"keyEnv": "A"}}}, "opnai")],
)
def test_the_hook_refuses_a_config_that_no_schema_could(tmp_path, config, named):
    result = in_the_hook(tmp_path, {"config": config}, "validate")
    assert result.returncode == 1 and named in result.stdout


def test_the_config_of_the_kustomize_files_moves_to_the_chart(tmp_path):
    shown = subprocess.check_output(
        ["git", "show", f"{COMMITS['0.2.0']}:deploy/kubernetes-envoy/pdp.yaml"], cwd=ROOT
    )
    config = {name: value for name, value in yaml.safe_load(shown).items() if name not in SET_BY_THE_CHART}
    issuer = "https://login.example.com"
    config["gateway"] = {"jwt": {"issuer": issuer, "audience": "llm", "jwksUrl": f"{issuer}/keys"}}
    config["models"]["claude-opus-4-6"] = {"aliases": ["opus"]}
    values = {"config": config, "gateway": {"tlsSecret": "", "service": {"port": 80}}}
    result = in_the_hook(tmp_path, values, "gateway", "--print-envoy")
    assert result.returncode == 0 and issuer in result.stdout, result.stderr


def test_the_dockerfile_copies_only_what_is_there_and_runs_as_the_pods_user():
    sources = {source for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for source in line.split()}
    assert sources == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in sources) and "\nUSER 10001:10001\n" in DOCKERFILE


class Release:
    """The chart in a real API server. No controller runs there, so this makes each workload's pod."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self._image, self._pods = cluster, folder, folder / "image", 0
        install_image(self._image, re.search('ARG EXTRAS="(.*)"', DOCKERFILE)[1])
        (self._image / "bin").mkdir()
        (self._image / "bin/envoy").symlink_to("../envoy/_bin/envoy")

    def pod(self, spec):
        self._pods += 1
        status, answer = self.cluster.create("Pod", name := f"pod{self._pods}", spec=spec)
        assert status == 201, answer
        return Pod(spec, self.cluster, self.folder / name, self._image)

    def pod_of(self, deployment):
        return self.pod(self.cluster.get("Deployment", deployment)["spec"]["template"]["spec"])

    def helm(self, action, values):
        """Helm goes on only when its hook has run."""
        (self.folder / "values.yaml").write_text(yaml.safe_dump(values))
        before = self.cluster.get("Deployment", "pdp-gateway")
        with helm(self.folder, action, "pdp", CHART, "-f", self.folder / "values.yaml") as process:

            def new_job():
                assert process.poll() is None, process.stdout.read()
                return (job := self.cluster.get("Job", "pdp-migrate")) and not job["status"] and job

            job = eventually(new_job, seconds=120)
            pod = self.pod(job["spec"]["template"]["spec"])
            assert [*pod.containers] == ["validate", "migrate"]
            for name in pod.containers:
                with pod.start(name) as step:
                    assert step.wait(120) == 0
            assert self.cluster.get("Deployment", "pdp-gateway") == before
            self.cluster.complete(job)
            output = process.communicate()[0]
        assert process.returncode == 0 and "PodSecurity" not in output, output
        return output


@pytest.fixture
def release(postgres_server):
    database = postgres_server().create_database(migrated=False)
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="pdp-pod-") as name, api_server(folder := Path(name)) as cluster:
        folder.chmod(0o755)
        authority = Authority(folder, "gateway-ca")
        tls = authority.issue("gateway", [IPAddress(ip_address(Pod.ip))])
        for secret, data in {
            "pdp-database": {role: database.url(f"pdp_{role}") for role in ("owner", "runtime", "sidecar")},
            "pdp-admin": {"token": "admin-token", "console-secret": CONSOLE_SECRET},
            "pdp-providers": {"ANTHROPIC_API_KEY": "anthropic-secret"},
            "pdp-tls": {"tls.crt": Path(tls["cert"]).read_text(), "tls.key": Path(tls["key"]).read_text()},
        }.items():
            assert cluster.create("Secret", secret, stringData=data)[0] == 201
        assert cluster.create("ConfigMap", "pdp-policies", data=policies(HAIKU))[0] == 201
        yield Release(cluster, folder), authority.ca


@pytest.mark.timeout(600)
def test_the_chart_installs_serves_a_call_and_upgrades(release):
    (release, ca), pdp = release, ("-m", "pdp")
    with Provider() as provider:
        config = {"ttl": 1, "providers": {"anthropic": {"keyEnv": "ANTHROPIC_API_KEY", "url": provider.url}}}
        config["ungoverned"] = "deny"
        notes = release.helm("install", {"config": config, "env": {"PDP_USAGE_CAP_5H_MODE": "hard"}})
        gateway, admin, own = *map(release.pod_of, ("pdp-gateway", "pdp-admin")), release.pod(OWN_POD["spec"])
        assert release.cluster.create("Pod", "lax", spec={**gateway.spec, "securityContext": {}})[0] == 403
        assert release.cluster.get("PodDisruptionBudget", "pdp-gateway")["spec"]["maxUnavailable"] == 1
        with gateway.start("gateway") as process, admin.start("admin"), admin.start("console"), own.start("pdp"):
            for pod, name in ((gateway, "gateway"), (admin, "admin"), (own, "pdp")):
                eventually(lambda pod=pod, name=name: pod.probe(name, "startup") == 200, seconds=120)
            assert gateway.probe("gateway", "readiness") == gateway.probe("gateway", "liveness") == 200
            assert 0 not in psutil.Process(process.pid).uids()
            assert own.run("gateway", "-c", ASK) == "False False\n"

            make_key = re.search("-- pdp (admin keys create.*)", notes)[1].split()
            key = bearer(json.loads(admin.run("admin", *pdp, *make_key, "--json"))["key"])
            url = f"https://{gateway.address('gateway', 'gateway')}"
            assert [call(url, key, model, MESSAGES, ca=ca).status for model in (HAIKU, OPUS)] == [200, 403]
            here, there = (
                json.loads(pod.run(name, *pdp, "status", "--json"))
                for pod, name in ((gateway, "gateway"), (admin, "admin"))
            )
            assert here["snapshot"] == there["snapshot"] and here["caps"]["five_hour"]["mode"] == "CAP_MODE_HARD"
            assert "secret" in eventually(lambda: fetch(admin.local("http://127.0.0.1:50080/"))[1], seconds=120)

            gateway.project("/etc/pdp/policies/pdp-policies", policies(OPUS))
            eventually(lambda: call(url, key, OPUS, MESSAGES, ca=ca).status == 200)
            process.terminate()
            assert process.wait(60) == 0
            [row] = json.loads(admin.run("admin", *pdp, "admin", "usage", "report", "--json"))
            assert int(row["micro_usd"]) == provider.billed

        config |= {"consoleUrl": "https://console.example.com", "teams": {"web": {"rpm": 1}}}
        release.helm("upgrade", {"config": config, "gateway": {"tlsSecret": "", "replicas": 3}})
        assert release.cluster.get("Service", "pdp-console")["spec"]["ports"][0]["targetPort"] == "console"
        gateway = release.pod_of("pdp-gateway")
        release.pod_of("pdp-admin")
        with gateway.start("gateway"):
            eventually(lambda: gateway.probe("gateway", "startup") == 200, seconds=120)
            url = f"http://{gateway.address('gateway', 'gateway')}"
            assert [call(url, key, HAIKU, MESSAGES).status for _ in range(2)] == [200, 429]
