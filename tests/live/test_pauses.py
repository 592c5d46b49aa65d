import gc
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from pdp.live.pauses import short_pauses


class Held:
    pass


@pytest.fixture(autouse=True)
def _thawed():
    yield
    gc.unfreeze()


def test_the_interpreter_is_left_as_it_was_after_a_failed_reload():
    before = sys.getswitchinterval(), list(gc.callbacks)

    with pytest.raises(OSError), short_pauses():
        assert sys.getswitchinterval() < before[0]
        raise OSError

    assert (sys.getswitchinterval(), gc.callbacks) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these policies")
@pytest.mark.parametrize(
    ("usual", "meanwhile"), [("SCHED_BATCH", "SCHED_OTHER"), ("SCHED_OTHER",) * 2, ("SCHED_IDLE",) * 2]
)
def test_a_thread_that_never_preempts_may_do_so_during_a_reload(usual, meanwhile):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(os.sched_setscheduler, 0, getattr(os, usual), os.sched_param(0)).result()
        with short_pauses():
            assert thread.submit(os.sched_getscheduler, 0).result() == getattr(os, meanwhile)
        assert thread.submit(os.sched_getscheduler, 0).result() == getattr(os, usual)


def test_what_a_reload_built_is_kept_from_collections_and_still_freed():
    with short_pauses():
        built = Held()
        gc.collect(1)
    reference = weakref.ref(built)

    assert not any(each is built for each in gc.get_objects())
    del built
    assert reference() is None


def test_older_cycles_are_collected_rather_than_frozen():
    cycle = Held()
    cycle.itself = cycle
    reference = weakref.ref(cycle)
    gc.collect()
    del cycle

    with short_pauses():
        gc.collect(1)

    assert reference() is None
