"""Keeping a reload from holding the GIL for long. Unchecked, 10,000 policies stall every call for 100 ms."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

# An event loop waits this long for the GIL several times in each call.
_SWITCH_SECONDS = 0.00003
# The settings are the interpreter's, so two sidecars in one process must take turns.
_TURN = threading.Lock()


@contextmanager
def short_pauses() -> Iterator[None]:
    """Hand the GIL over sooner, and keep what the block builds out of full collections.

    Frozen objects are still freed by their reference counts, and policies have no cycles. Collecting first keeps
    old cycles, such as those of failed calls, from being frozen with them.
    """

    def freeze_survivors(phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] > 0:
            gc.freeze()

    with _TURN, _waking_threads_preempt():
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.collect()
        gc.callbacks.append(freeze_survivors)
        try:
            yield
        finally:
            gc.callbacks.remove(freeze_survivors)
            sys.setswitchinterval(usual)


@contextmanager
def _waking_threads_preempt() -> Iterator[None]:
    """The local listener runs under Linux's SCHED_BATCH, so it never takes a core from a thread that is running.

    On a core that it shared with a reload, each call would wait for the kernel's next tick, often 4 ms.
    """
    with ExitStack() as undo:
        if sys.platform == "linux":
            for thread in filter(None, (each.native_id for each in threading.enumerate())):
                if _reschedule(thread, os.SCHED_BATCH, os.SCHED_OTHER):
                    undo.callback(_reschedule, thread, os.SCHED_OTHER, os.SCHED_BATCH)
        yield


def _reschedule(thread: int, before: int, after: int) -> bool:
    with suppress(OSError):  # The thread has ended meanwhile.
        if os.sched_getscheduler(thread) == before:
            os.sched_setscheduler(thread, after, os.sched_param(0))
            return True
    return False


def free_one_by_one(last_references: list[Any]) -> None:
    """Dropping a whole snapshot is one step for the interpreter, in which no other thread runs."""
    while last_references:
        last_references.pop()


@contextmanager
def no_collections() -> Iterator[None]:
    """For the first load, which makes millions of objects and no cycles, while nothing else runs."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
