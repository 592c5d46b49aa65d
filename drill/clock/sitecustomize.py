"""On a sidecar's PYTHONPATH, this adds the number in a file to its wall clock. No other process is affected."""

import mmap
import os
import sys
import time

with open(os.environ["DRILL_CLOCK_FILE"], "rb") as _file:
    _offset = memoryview(mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
_true_time = time.time


def _shifted_time():
    # grpcio gives this to its C core as a deadline. That clock is not moved, so a start would wait out the jump.
    is_grpcio = sys._getframe(1).f_globals["__name__"].startswith("grpc.")
    return _true_time() + (0 if is_grpcio else _offset[0])


time.time = _shifted_time
