"""Running suites, and noting which rules they exercise."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from pdp.authoring.excerpts import printable
from pdp.authoring.setup import Inputs, Progress, inputs_of, kind_of, load
from pdp.authoring.suite import UNLIMITED, Case, ExpectedLimits, LocatedCase, read_suite
from pdp.core import access
from pdp.core.errors import Invalid
from pdp.core.limits import Limit, Limits
from pdp.core.names import quoted
from pdp.core.rules import MICRO_PER_MILLI, location
from pdp.core.snapshot import Snapshot
from pdp.policy.problems import Problem, Refused
from pdp.policy.scan import scan


class Outcome(NamedTuple):
    name: str
    file: str
    line: int
    failures: list[str]


class RulePlace(NamedTuple):
    file: str
    line: int
    rule: str


class Run(NamedTuple):
    outcomes: list[Outcome]
    rules: int
    unexercised: list[RulePlace]
    warnings: list[Problem]


def run_suites(
    paths: Sequence[str], config_file: str | None, environ: Mapping[str, str], progress: Progress = None
) -> Run:
    """Among the paths may be policies and a config. These win over what the suites name."""
    cases, given, warnings = _collect(paths, config_file)
    by_inputs = defaultdict(list)
    for located in cases:
        config, policies = given.config_file or located.inputs.config_file, given.paths or located.inputs.paths
        if not (config or policies or environ.get("PDP_POLICIES")):
            raise Invalid(f"{located.file} names no config or policies: give --config, or their paths")
        by_inputs[Inputs(config and _tidy(config), tuple(map(_tidy, policies)))].append(located)
    outcomes: list[Outcome] = []
    rules: set[RulePlace] = set()
    exercised: set[RulePlace] = set()
    for inputs, group in by_inputs.items():
        setup, used = load(inputs, environ, progress), set[str]()
        warnings += setup.warnings
        for case, file, line, _ in group:
            outcomes.append(Outcome(case.name, file, line, list(_failures(setup.snapshot, case, used))))
        places = {
            RulePlace(policy.file, rule.line, f"{policy.name}/{rule.name}")
            for policy in setup.policies
            for kind in (policy.access, policy.limits)
            for rule in kind
        }
        rules |= places
        exercised |= {place for place in places if place.rule in used}
    return Run(outcomes, len(rules), sorted(rules - exercised), sorted(set(warnings)))


def as_junit(run: Run) -> bytes:
    def counts(outcomes: list[Outcome]) -> dict[str, str]:
        return {"tests": str(len(outcomes)), "failures": str(sum(bool(each.failures) for each in outcomes))}

    by_file = defaultdict(list)
    for outcome in run.outcomes:
        by_file[printable(outcome.file)].append(outcome)
    root = ElementTree.Element("testsuites", counts(run.outcomes))
    for file, outcomes in by_file.items():
        suite = ElementTree.SubElement(root, "testsuite", counts(outcomes), name=file, errors="0")
        for name, _, line, failures in outcomes:
            case = ElementTree.SubElement(suite, "testcase", name=name, classname=file, file=file, line=str(line))
            if failures:
                ElementTree.SubElement(case, "failure", message=failures[0]).text = "\n".join(failures)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _tidy(path: str) -> str:
    """Without the tests/.. that a suite's relative path leaves, unless a symlink makes that matter."""
    tidy = os.path.normpath(path)
    return tidy if os.path.realpath(tidy) == os.path.realpath(path) else path


def _collect(paths: Sequence[str], config_file: str | None) -> tuple[list[LocatedCase], Inputs, list[Problem]]:
    found = scan(paths)
    cases, others, problems = [], [], list(found.problems)
    for file in found.files:
        if kind_of(file) in ("policy", "config"):
            others.append(file)
            continue
        try:
            cases += read_suite(file)
        except Refused as refusal:
            problems += refusal.problems
    if problems:
        raise Refused(problems)
    if not cases:
        raise Invalid(f"no suite is in {', '.join(paths)}; folders are read one level deep")
    skipped = "holds files that are not run: folders are read one level deep"
    return cases, inputs_of(others, config_file), [warning._replace(message=skipped) for warning in found.warnings]


def _failures(snapshot: Snapshot, case: Case, used: set[str]) -> Iterator[str]:
    """Adds to `used` the rules that gave the answers."""
    caller = access.identify(snapshot, case.team, case.user, case.key_allow)
    rules = access.matching_rules(snapshot, caller)
    for expected, models in ((True, case.allows), (False, case.denies)):
        for model in models:
            verdict = access.allows(snapshot, caller, model)
            deciding = []
            if verdict.reason in (access.Reason.POLICY_ALLOWS, access.Reason.POLICY_DENIES):
                deciding = [rule for rule in rules if rule.permits(verdict.model) == verdict.allowed]
            used.update(rule.id for rule in deciding)
            reason = verdict.reason.name.lower()
            if verdict.allowed != expected:
                wanted = "allowed" if expected else "denied"
            elif case.reason and case.reason != reason:
                wanted = f"answered with {case.reason}"
            elif case.denied_by and not expected and case.denied_by != verdict.denied_by:
                wanted = f"denied by {quoted(case.denied_by)}"
            else:
                continue
            cause = "".join(f" by {rule.id} at {location(rule.file, rule.line)}" for rule in deciding[:1])
            actual = "allowed" if verdict.allowed else "denied"
            yield f"{model} should be {wanted}, but is {actual}{cause} ({reason})"
    if case.limits:
        yield from _limit_failures(snapshot.team_limits(case.team), case.limits, used)


def _limit_failures(limits: Limits, expected: ExpectedLimits, used: set[str]) -> Iterator[str]:
    def amount(limit: Limit | None, unit: int = 1) -> tuple[Limit | None, object]:
        return limit, limit and limit.value // unit

    def on_exceeded(limit: Limit | None) -> tuple[Limit | None, object]:
        return limit, limit and ("block" if limit.blocks else "warn")

    def spelled(value: object) -> str:
        return UNLIMITED if value is None else str(value).lower()

    answers = {
        "rpm": amount(limits.rpm),
        "tpm": amount(limits.tpm),
        "tokensPerDay": amount(limits.tokens_per_day),
        "quotaOnExceeded": on_exceeded(limits.tokens_per_day),
        "budgetMilliUSD": amount(limits.budget, MICRO_PER_MILLI),
        "budgetOnExceeded": on_exceeded(limits.budget),
        "hardCapMilliUSD": amount(limits.hard_cap, MICRO_PER_MILLI),
        "governed": (None, limits.governed),
    }
    for field, wanted in expected.model_dump(by_alias=True, exclude_unset=True).items():
        limit, actual = answers[field]
        if limit:
            used.add(limit.source.removeprefix("policy:"))
        if actual != wanted:
            source = f" (from {limit.source})" if limit else ""
            yield f"{field} should be {spelled(wanted)}, but is {spelled(actual)}{source}"
