import asyncio
from contextlib import ExitStack, contextmanager

import pytest

from pdp.client import AsyncClient, Client


class _Awaited:
    """An AsyncClient behind Client's interface, so that one test covers both."""

    def __init__(self, client, runner):
        self._client, self._run = client, runner.get_loop().run_until_complete

    def __getattr__(self, name):
        return lambda **arguments: self._run(getattr(self._client, name)(**arguments))

    @contextmanager
    def metered(self, **arguments):
        manager = self._client.metered(**arguments)
        usage = self._run(manager.__aenter__())
        try:
            yield usage
        except BaseException as error:
            if not self._run(manager.__aexit__(type(error), error, error.__traceback__)):
                raise
        else:
            self._run(manager.__aexit__(None, None, None))


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """connect(address, **options) gives a client of each kind."""
    with asyncio.Runner() as runner, ExitStack() as stack:

        def connect(address, **options):
            options = {"timeout": 30, **options}
            if request.param == "sync":
                client = Client(address, **options)
            else:
                client = _Awaited(AsyncClient(address, **options), runner)
            stack.callback(client.close)
            return client

        yield connect
