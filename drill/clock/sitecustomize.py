"""On a sidecar's PYTHONPATH, this adds the number in a file to its wall clock. No other process is affected."""

import mmap
import os
import time

with open(os.environ["DRILL_CLOCK_FILE"], "rb") as _file:
    _offset = memoryview(mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
_true_time = time.time
time.time = lambda: _true_time() + _offset[0]
