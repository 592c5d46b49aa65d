import pytest

from harness.sidecars import Sidecar, write_setup
from harness.waiting import FakeClock, eventually
from pdp.v1.fleet_pb2 import ListFleetRequest
from tests.support.console import POLICIES, SPEND, spend
from tests.support.reports import viewers


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """A sidecar on 25 December 2026. The token of `lead` sees only the team mobile."""
    tokens = viewers(lead=["mobile"])
    config = write_setup(
        tmp_path_factory.mktemp("company"),
        POLICIES,
        adminTokens=tokens["adminTokens"],
        models={"small": {}, "large": {"aliases": ["big"]}},
    )
    sidecar = Sidecar(config, tokens["env"], FakeClock())
    try:
        spend(sidecar, SPEND)
        eventually(lambda: sidecar.admin.ListFleet(ListFleetRequest()).sidecars)
        yield sidecar
    finally:
        sidecar.stop()
