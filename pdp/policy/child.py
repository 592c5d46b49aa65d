"""Parsing in a child process, so that a large edit does not take the GIL from decisions."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Set
from itertools import islice

from pdp.core.rules import Dimension, Policy
from pdp.policy.parse import parse
from pdp.policy.problems import Problem

# Unpickling holds the GIL, so results come back in pieces.
_PIECE = 100


def parse_all(files: Iterable[tuple[str, bytes]], enforced: Set[Dimension]) -> Iterator[Policy | Problem]:
    for file, data in files:
        yield from parse(file, data, enforced)


def parse_all_in_child(files: Iterable[tuple[str, bytes]], enforced: Set[Dimension]) -> Iterator[Policy | Problem]:
    # -P keeps a folder named pdp in the working directory from being imported. The session is its own
    # so that a Ctrl-C or SIGHUP meant for the server does not kill it.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((list(files), enforced), child.stdin)
            child.stdin.close()
            while piece := pickle.load(child.stdout):
                yield from piece
        except (EOFError, pickle.UnpicklingError):
            raise ChildProcessError(f"the parser process ended with status {child.wait()}") from None
        finally:
            child.kill()


def _main() -> None:
    # End quietly if the server has gone, before it has sent the files or after.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        results = parse_all(*pickle.load(sys.stdin.buffer))
    except (EOFError, pickle.UnpicklingError):
        sys.exit(1)
    while piece := list(islice(results, _PIECE)):
        pickle.dump(piece, sys.stdout.buffer)
    pickle.dump([], sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main()
