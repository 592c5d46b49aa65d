"""The command line in this process, which is much quicker than starting it."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from harness.sidecars import clean_environ
from pdp.cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def pdp(*arguments, env=None):
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["pdp", *map(str, arguments)]),
        patch.dict(os.environ, clean_environ(**env or {}), clear=True),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Result(ended.value.code, out.getvalue(), err.getvalue())
