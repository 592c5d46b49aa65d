"""pdp test"""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pdp.cli.findings import FINDINGS, needing_valid_files, progress, warn
from pdp.cli.output import AsJson, ConfigFile, print_json
from pdp.core.errors import Invalid
from pdp.core.names import plural
from pdp.core.rules import location


def test(
    paths: Annotated[list[str], Argument(metavar="PATH", help="Suites, and any policies: files or folders.")],
    config: ConfigFile = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail if a rule is exercised by no case.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run suites of questions and expected answers. Exits 1 if one fails."""
    from pdp.authoring.suite_run import as_junit, run_suites

    with needing_valid_files(as_json, config), progress() as show:
        run = run_suites(paths, config, os.environ, show)
    warn(run.warnings)
    failed = [outcome for outcome in run.outcomes if outcome.failures]
    ok = not (failed or (strict and run.unexercised))
    if as_json:
        cases = [outcome._asdict() for outcome in run.outcomes]
        unexercised = [place._asdict() for place in run.unexercised]
        print_json({"ok": ok, "cases": cases, "rules": run.rules, "unexercised": unexercised})
    else:
        for name, file, line, failures in failed:
            print(f"{location(file, line)}: failed: {name}", *failures, sep="\n  ")
        for file, line, rule in run.unexercised:
            print(f"{location(file, line)}: no case exercises {rule}")
        coverage = f"{run.rules - len(run.unexercised):,} of {plural(run.rules, 'rule')} exercised"
        print(f"{len(run.outcomes) - len(failed):,} passed, {len(failed):,} failed; {coverage}.")
    if junit:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(as_junit(run))
        except OSError as error:
            raise Invalid(f"--junit {junit} cannot be written: {error.strerror}") from None
    if not ok:
        raise Exit(FINDINGS)
