import re

import pytest

from harness.sidecars import ANY_PORT, Sidecar, write_setup


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    sidecar = Sidecar(write_setup(tmp_path_factory.mktemp("local"), localListen=ANY_PORT))
    yield sidecar
    sidecar.stop()


@pytest.fixture(autouse=True)
def _nothing_is_logged(caplog, capfd):
    """Whatever a client does is no fault of the server's."""
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"] == []
    assert not re.search("Traceback|panicked|listening", capfd.readouterr().err)
