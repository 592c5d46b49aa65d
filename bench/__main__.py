"""Runs the sections, prints the table and writes bench/results.json."""

import argparse
import compileall
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path

import grpc
import pytest

import pdp
from bench import Broken, machine
from bench.awake import kept_awake
from bench.lab import Lab
from bench.report import table
from bench.sections import SECTIONS

RESULTS = Path(__file__).with_name("results.json")
# The harness reports a missing program through pytest.
_FAULTS = (Broken, grpc.RpcError, pytest.skip.Exception, pytest.fail.Exception)


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Measure pdp beside Cerbos and OPA.",
        epilog="sections:\n"
        + "\n".join(f"  {name:14}{module.__doc__.splitlines()[0]}" for name, module in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="what to run; by default, everything")
    parser.add_argument("--quick", action="store_true", help="fewer rounds: for tuning, not for the record")
    parser.add_argument(
        "--let-halt", action="store_true", help="let idle cores halt, which a busy host makes noisy"
    )
    arguments = parser.parse_intermixed_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"{name!r} is not a section: choose from {', '.join(SECTIONS)}")
    return arguments


def run(names, server_core, quick):
    """Returns whether every section ran. One that breaks does not cost the others their rows."""
    results = {
        "command": " ".join(["python -m bench", *sys.argv[1:]]),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": machine.commit(),
        "hardware": machine.hardware(),
        "versions": machine.versions(),
        "sections": {},
    }
    rows = []
    for name in names:
        started, outcome = time.monotonic(), {}
        print(f"{name}: ", end="", file=sys.stderr, flush=True)
        try:
            with tempfile.TemporaryDirectory(prefix="pdp-bench-") as folder:
                found = list(SECTIONS[name].measure(Lab(Path(folder), server_core, quick)))
            rows += found
            outcome["rows"] = [row.as_json() for row in found]
        except _FAULTS as error:
            outcome["error"] = str(error)
        except Exception:
            outcome["error"] = traceback.format_exc()
        results["sections"][name] = {"seconds": round(time.monotonic() - started), **outcome}
        print(outcome.get("error", f"{time.monotonic() - started:.0f} s"), file=sys.stderr)
        # After each section, so that a run that is stopped keeps what it has.
        RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    print(f"{table(rows)}\n\n{_caption(results)}")
    return not any("error" in outcome for outcome in results["sections"].values())


def _caption(results):
    hardware = "{cpu}, {cores} cores, {memory_gb} GB".format(**results["hardware"])
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    broken = [name for name, outcome in results["sections"].items() if "error" in outcome]
    return f"`{results['command']}` on {hardware}. {versions}." + (
        f" Failed: {', '.join(broken)}." if broken else ""
    )


def main():
    arguments = parse_arguments()
    # grpcio's fork handlers can abort the child that becomes PostgreSQL. Not in os.environ, which servers get.
    os.putenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    # As installing it would. With PYTHONDONTWRITEBYTECODE, every process would compile it again.
    compileall.compile_dir(Path(pdp.__file__).parent, quiet=1)
    # As an exception, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        server_core = machine.take_cores()
        with kept_awake([] if arguments.let_halt else [server_core, *os.sched_getaffinity(0)]):
            return 0 if run(dict.fromkeys(arguments.sections) or SECTIONS, server_core, arguments.quick) else 1
    except _FAULTS as error:
        return f"bench: {error}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
