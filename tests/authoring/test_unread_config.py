import pytest

from harness.policies import save
from harness.sidecars import write_setup
from tests.support.authoring import pdp

CASE = {"name": "small", "team": "ml", "allows": ["small"]}


@pytest.mark.parametrize(
    "command",
    [
        "validate policies --strict",
        "explain policies --team ml --model small",
        "test suite.yaml policies",
        "diff policies policies",
    ],
)
def test_a_command_says_when_it_passes_over_the_config_beside_it(command, tmp_path, monkeypatch):
    config = write_setup(tmp_path)
    save(tmp_path / "suite.yaml", {"cases": [CASE]})
    monkeypatch.chdir(tmp_path)
    beside = pdp(*command.split())
    assert beside.code == 0 and beside.err.count("pdp.yaml: warning: not read") == 1
    assert "not read" not in pdp(*command.split(), "--config", config).err
    config.unlink()
    alone = pdp(*command.split())
    assert (alone.code, alone.out) == (0, beside.out) and "not read" not in alone.err
