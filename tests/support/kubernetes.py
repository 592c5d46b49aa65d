"""A real kube-apiserver on loopback, and a stand-in for the kubelet that runs a container as a plain process."""

import json
import os
import re
import secrets
import shutil
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import yaml
from packaging.requirements import Requirement

from harness.programs import ROOT, missing, program
from harness.waiting import eventually, free_port
from tests.support.certificates import Authority


def render(folder):
    return list(yaml.safe_load_all(subprocess.check_output([program("kustomize"), "build", folder])))


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def fetch(request, context=None):
    """The status and the body; 0 if nothing listens yet."""
    try:
        response = build_opener(ProxyHandler({}), HTTPSHandler(context=context)).open(request, timeout=60)
    except HTTPError as error:
        response = error
    except OSError:
        return 0, ""
    with response:
        return response.status, response.read().decode()


@contextmanager
def api_server(folder):
    """Gives create(document, namespace), which returns the status and the body."""
    authority, token = Authority(folder), secrets.token_hex()
    files, port = authority.issue("apiserver"), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", f"--initial-cluster=default={peer}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    apiserver = [program("kube-apiserver", "kubernetes-server"), f"--etcd-servers={store}"]
    apiserver += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"]
    apiserver += ["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"]
    apiserver += [f"--tls-cert-file={files['cert']}", f"--tls-private-key-file={files['key']}"]
    apiserver += [f"--service-account-{flag}-file={files['key']}" for flag in ("key", "signing-key")]
    apiserver += ["--service-account-issuer=https://localhost", f"--token-auth-file={folder}/tokens.csv"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.ca)

    def call(path, document=None):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        body = document and json.dumps(document).encode()
        return fetch(Request(f"https://127.0.0.1:{port}{path}", body, headers), context)

    def create(document, namespace=None):
        group = f"/{'apis' if '/' in document['apiVersion'] else 'api'}/{document['apiVersion']}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return call(f"{group}{scope}/{document['kind'].lower()}s?fieldValidation=Strict", document)

    def ready():
        assert all(process.poll() is None for process in processes), (folder / "log").read_text()[-3000:]
        return call("/readyz")[0] == 200

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        processes = [stack.enter_context(running(command, stdout=log, stderr=log)) for command in (etcd, apiserver)]
        eventually(ready, seconds=150)
        yield create


def install_image(folder, extras=""):
    """Copy the package and its runtime dependencies, and nothing more, to where any user can read them."""
    shutil.copytree(ROOT / "pdp", folder / "pdp")
    wanted, seen = [Requirement(f"gateway-pdp{extras}")], set()
    for requirement in wanted:
        package = distribution(requirement.name)
        for needed in map(Requirement, package.requires or []):
            applies = not needed.marker or any(
                needed.marker.evaluate({"extra": e}) for e in {"", *requirement.extras}
            )
            if applies and needed.name not in seen:
                seen.add(needed.name)
                wanted.append(needed)
        for file in package.files if requirement.name in seen else []:
            if file.parts[0] != ".." and file.locate().exists():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), folder / file)


class Pod:
    """Volumes are folders under `root`, and the pod's address and ports are free ones on loopback."""

    # Not 127.0.0.1, so that a probe fails, as the kubelet's would, if the server listens only there.
    ip = "127.0.0.2"

    def __init__(self, spec, objects, root, image):
        self.spec, self.root, self._objects, self._image = spec, root, objects, image
        self._ports = {"9464": str(free_port()), "50052": str(free_port())}
        self._group = spec["securityContext"].get("fsGroup")
        [self.container] = [
            container
            for container in (*spec.get("initContainers", []), *spec["containers"])
            if container["image"].startswith("gateway-pdp")
        ]
        root.mkdir()
        volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            folder, volume = Path(self.local(mount["mountPath"])), volumes[mount["name"]]
            folder.mkdir(parents=True)
            if "configMap" in volume:
                self.project(mount["mountPath"], objects["ConfigMap", volume["configMap"]["name"]]["data"])
            elif os.getuid() == 0:
                os.chown(folder, 0, self._group)
                folder.chmod(0o2777)

    def local(self, text):
        text = re.sub(r"\b(9464|50052)\b", lambda port: self._ports[port[0]], text)
        return re.sub(r"/((etc|run|var/lib)/pdp|etc/envoy)\b", lambda path: f"{self.root}{path[0]}", text)

    def project(self, mount_path, data):
        """As the kubelet does: a new generation, then one swap of the ..data link."""
        folder = Path(self.local(mount_path))
        (generation := folder / f"..{secrets.token_hex(4)}").mkdir()
        for name, text in data.items():
            (generation / name).write_text(self.local(text))
        (folder / "..data_tmp").symlink_to(generation.name)
        (folder / "..data_tmp").replace(folder / "..data")
        for name in data:
            with suppress(FileExistsError):
                (folder / name).symlink_to(f"..data/{name}")

    def environment(self):
        variables = {}
        for source in self.container.get("envFrom", []):
            variables |= self._objects["ConfigMap", source["configMapRef"]["name"]]["data"]
        for variable in self.container["env"]:
            match variable:
                case {"value": text}:
                    variables[variable["name"]] = self.local(text)
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    variables[variable["name"]] = self._objects["Secret", name]["stringData"][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                    variables[variable["name"]] = self.ip
        return variables

    def start(self, **options):
        variables = self.environment()
        arguments = [
            re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], self.local(a)) for a in self.container["args"]
        ]
        command, settings = self._python(self.container, "-m", "pdp", *arguments)
        return running(command, **settings, **options)

    def run(self, *arguments, container=None):
        """Python with these arguments, as kubectl exec would run it."""
        command, settings = self._python(container or self.container, *arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **settings)

    def probe(self, kind):
        request = self.container[f"{kind}Probe"]["httpGet"]
        [port] = [port["containerPort"] for port in self.container["ports"] if port["name"] == request["port"]]
        return fetch(f"http://{self.ip}:{self.local(str(port))}{request['path']}")[0]

    def _python(self, container, *arguments):
        """Under root, as the container's own user, who can write to no folder here but an emptyDir."""
        settings = {"cwd": self.root, "env": {**self.environment(), "PYTHONPATH": str(self._image)}}
        if os.getuid() != 0:
            return [sys.executable, "-S", *arguments], settings
        security = self.spec["securityContext"] | container["securityContext"]
        user, group = security["runAsUser"], security.get("runAsGroup", 0)
        groups = f"--groups={self._group}" if self._group else "--clear-groups"
        # The interpreter that runs the tests may be in root's home. setpriv, because grpcio makes a fork unsafe.
        python = shutil.which(name := "python{}.{}".format(*sys.version_info), path="/usr/local/bin:/usr/bin")
        python = python or missing(name, "install it outside root's home")
        return [
            shutil.which("setpriv"),
            f"--reuid={user}",
            f"--regid={group}",
            groups,
            python,
            "-S",
            *arguments,
        ], settings
