"""Lines a second through `pdp replay`, and its memory for a short log and a long one."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from random import Random

from bench import require, workload
from bench.report import Row, compare
from harness.sidecars import clean_environ
from pdp.engine import records

TEAMS, USERS_A_TEAM, CALLS_A_SECOND = 100, 10, 20
_STARTS_AT = 1_796_083_200  # 2026-12-01
# Each Settle follows this many calls after its Admit.
_IN_FLIGHT = 200
_READ_ONLY = """
import sys
from contextlib import ExitStack
from pdp.replay import logs
print(sum(1 for _ in logs.in_order(logs.opened(sys.argv[1:], ExitStack()))))
"""


def measure(lab):
    short, long = 100_000, lab.effort(1_000_000, 200_000)
    (lab.folder / "policies.yaml").write_text(workload.pdp_file(range(TEAMS)))
    prices = {model: {"price": {"input": 3, "output": 15}} for model in workload.MODELS}
    (lab.folder / "pdp.yaml").write_text(json.dumps({"policies": "policies.yaml", "models": prices}))
    results = {lines: _replay(lab, lines) for lines in (short, long)}
    for lines, (seconds, _) in results.items():
        target = ("≥", 30_000) if lines == long else None
        yield Row(f"Replay of {lines:,} lines, Admit and Settle, with start-up", "/s", lines / seconds, target)
    yield Row(f"Replay of {long:,} lines, floor: only read and checked", "/s", long / _read_only(lab, long))
    name = f"Peak memory of a replay of {long:,} lines"
    yield compare(name, "MB", [results[long][1]], f"{short:,} lines", [results[short][1]], ("≤", 1.1))


def _replay(lab, lines):
    """The seconds and the peak megabytes."""
    with (lab.folder / "log").open("w") as log:
        log.writelines(_lines(lines // 2))
    command = ["taskset", "-c", str(lab.server_core), sys.executable, "-m", "pdp", "replay", lab.folder / "log"]
    started = time.monotonic()
    with subprocess.Popen(
        [*command, "--policies", lab.folder, "--json"], stdout=subprocess.PIPE, env=clean_environ()
    ) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, _peak_mb(process.pid))
            time.sleep(0.05)
        seconds, found = time.monotonic() - started, json.load(process.stdout)
    require((found["lines"], found["decisions"]) == (lines, lines // 2), f"replay did not read every line: {found}")
    require(not found["changes"], "replay found differences under the same policies")
    return seconds, peak


def _read_only(lab, lines):
    """The seconds that the last log takes, if no line is judged or charged."""
    command = ["taskset", "-c", str(lab.server_core), sys.executable, "-c", _READ_ONLY, lab.folder / "log"]
    started = time.monotonic()
    require(int(subprocess.check_output(command, env=clean_environ())) == lines, "a line was not read")
    return time.monotonic() - started


def _peak_mb(pid):
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM")), 0)


def _lines(calls):
    """An agent's calls, priced by the sidecar, each with an estimate of its own."""
    random, settles = Random(0), []
    for number in range(calls + _IN_FLIGHT):
        at = datetime.fromtimestamp(_STARTS_AT + number / CALLS_A_SECOND, UTC).isoformat(timespec="milliseconds")
        due = [settles.pop(0)] if number >= _IN_FLIGHT else []
        if number < calls:
            team, prompt = random.randrange(TEAMS), random.randrange(1000, 100_000)
            model = random.choice(workload.allowed_models(team)[:3])
            call = {"allowed": True, "team": workload.team(team), "user": f"u{random.randrange(USERS_A_TEAM)}"}
            call |= {"model": model, "ticket": records.digest(str(number))}
            estimate = {"tokens": 0, "micro_usd": 0, "input_tokens": prompt, "output_tokens": 32_000}
            admit = {"method": "Admit", "reason": "policy_allows", "asked_model": model, "rule": "", **call}
            due.append(admit | {"estimate": estimate, "estimate_omits": ["tokens", "micro_usd"], "trace_id": at})
            used = {"input_tokens": 500, "cache_read_tokens": prompt - 500, "output_tokens": random.randrange(900)}
            settles.append({"method": "Settle", "reason": "settled", **call, "used": used, "charged_micro_usd": 1})
        for record in due:
            line = {"time": at, "format": records.FORMAT, **record, "sample_percent": 100, "snapshot": "0" * 16}
            yield json.dumps(line, separators=(",", ":")) + "\n"
