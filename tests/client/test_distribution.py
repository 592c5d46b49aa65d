"""gateway-pdp-client, built as for an index: a source archive first, then the wheel from that."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import Distribution, distribution
from zipfile import ZipFile

import pytest

from harness.programs import ROOT
from pdp import __version__

# LiteLLM brings these, and only the callback may import them.
OF_LITELLM = {"litellm", "fastapi", "httpx", "starlette", "pydantic"}
ASK = """
import pkgutil, sys, pdp
from pdp.client import Client

for module in pkgutil.walk_packages(pdp.__path__, "pdp."):
    if not module.name.startswith("pdp.gateways.litellm"):
        __import__(module.name)
print(Client(sys.argv[1], timeout=30).allows(team="ml", model="small").reason)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT / "client"], check=True)
    [wheel] = folder.glob("*.whl")
    ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def python(installed, tmp_path):
    """Runs with nothing but the wheel, what it requires, and whatever the test puts in tmp_path."""
    for name in ("grpcio", "protobuf", "typing_extensions"):
        package = distribution(name)
        for top in {file.parts[0] for file in package.files} - {"__pycache__"}:
            (tmp_path / top).symlink_to(package.locate_file(top))

    def python(*arguments):
        env = {"PYTHONPATH": f"{installed}:{tmp_path}"}
        return subprocess.run(
            [sys.executable, "-S", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    return python


def test_it_works_with_only_grpcio_and_protobuf(python, start):
    result = python("-W", "error::RuntimeWarning", "-c", ASK, start().address)
    assert result.stdout == "policy_allows\n", result.stderr


def test_everything_that_it_imports_is_in_it_or_required(installed):
    assert not (installed / "pdp/core").exists() and (installed / "pdp/py.typed").exists()
    assert (installed / "pdp/gateways/litellm/__init__.py").exists()
    for file in installed.rglob("*.py"):
        allowed = {"grpc", "google", *sys.stdlib_module_names, *(OF_LITELLM if "litellm" in file.parts else ())}
        nodes = list(ast.walk(ast.parse(file.read_text())))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        for module in modules + [node.module for node in nodes if isinstance(node, ast.ImportFrom)]:
            path = installed / module.replace(".", "/")
            assert module.partition(".")[0] in allowed or path.is_dir() or path.with_suffix(".py").exists(), file


def test_its_version_and_requirements_are_those_of_the_whole(installed):
    whole, client = (
        tomllib.loads((at / "pyproject.toml").read_text())["project"] for at in (ROOT, ROOT / "client")
    )
    assert set(client["dependencies"]) < set(whole["dependencies"])
    assert client["optional-dependencies"]["litellm"] == whole["optional-dependencies"]["litellm"]
    assert client["requires-python"] == whole["requires-python"]
    assert Distribution.at(next(installed.glob("*.dist-info"))).version == __version__


@pytest.mark.parametrize("other", [__version__, "0.0.1"])
def test_beside_another_version_of_the_whole_it_warns(python, tmp_path, other):
    (record := tmp_path / f"gateway_pdp-{other}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: gateway-pdp\nVersion: {other}\n")
    result = python("-c", "import pdp.client")
    assert result.returncode == 0 and ("uninstall both" in result.stderr) == (other != __version__)
