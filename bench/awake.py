"""Keeping the cores from halting, as the kernel's `idle=poll` would.

A virtual core that halts goes back to the host, and returns late and with cold caches. A client that waits for each
answer halts a core twice in every call, so on a busy host the benchmark would mostly time the host.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def kept_awake(cores):
    with ExitStack() as stack:
        for core in cores:
            # In a session of its own, and so in its own scheduling group. In the servers' group, it would make
            # their threads preempt one another less than they really do, which flatters pdp.
            command = [sys.executable, "-P", __file__, str(core), str(os.getpid())]
            spinner = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(spinner.kill)
            time.sleep(0.3)  # Linux lets a user change one group's niceness in a tenth of a second.
        yield


def _spin(core, parent):
    os.sched_setaffinity(0, {core})
    with suppress(FileNotFoundError):
        Path("/proc/self/autogroup").write_text("19")
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    while os.getppid() == parent:
        os.sched_yield()


if __name__ == "__main__":
    _spin(*map(int, sys.argv[1:]))
