"""From one file's bytes to its policies."""

from collections.abc import Iterator, Set
from sys import intern
from typing import Any

from pydantic import ValidationError

from pdp.core.names import quoted
from pdp.core.rules import MICRO_PER_MILLI, AccessRule, Dimension, LimitRule, Policy
from pdp.core.snapshot import digest_of
from pdp.policy import gate
from pdp.policy.problems import MAX_PROBLEMS, TOO_MANY, Problem
from pdp.policy.schema import GovernancePolicy, Rule
from pdp.policy.tree import Document, documents
from pdp.policy.validation import faults, located


def parse(file: str, data: bytes, enforced: Set[Dimension]) -> Iterator[Policy | Problem]:
    """Every policy in the file, and everything that is wrong with it."""
    room = MAX_PROBLEMS
    for item in _parse_to_the_end(file, data, enforced):
        if isinstance(item, Problem) and (room := room - 1) < 0:
            yield Problem(file, 0, TOO_MANY)
            return
        yield item


def _parse_to_the_end(file: str, data: bytes, enforced: Set[Dimension]) -> Iterator[Policy | Problem]:
    problems: list[Problem] = []
    for document in documents(file, data, problems):
        try:
            policy = GovernancePolicy.model_validate(document.value)
        except ValidationError as error:
            for path, message in faults(GovernancePolicy, error):
                yield located(file, document, path, message, _context(document.value))
        else:
            yield from _rule_problems(file, document, policy, enforced)
            yield _flatten(file, document, policy)
    yield from problems


def _context(value: Any) -> str:
    match value:
        case {"metadata": {"name": str(name)}}:
            return f"policy {quoted(name)}"
    return ""


def _rule_problems(
    file: str, document: Document, policy: GovernancePolicy, enforced: Set[Dimension]
) -> Iterator[Problem]:
    names = set()
    for index, rule in enumerate(policy.spec.rules):
        objections = list(gate.objections(rule, policy.spec.subject, enforced))
        if rule.name in names:
            objections.append("has the name of an earlier rule")
        names.add(rule.name)
        for objection in objections:
            message = f"policy {quoted(policy.metadata.name)}: rule {quoted(rule.name)} {objection}"
            yield Problem(file, document.line_of(("spec", "rules", index)), message)


def _flatten(file: str, document: Document, policy: GovernancePolicy) -> Policy:
    access: list[AccessRule] = []
    limits: list[LimitRule] = []
    for index, rule in enumerate(policy.spec.rules):
        line = document.line_of(("spec", "rules", index))
        if rule.model_access:
            access.append(AccessRule(intern(rule.name), line, tuple(map(intern, rule.model_access.allow))))
        limits.extend(_limit_rules(rule, line))
    name, subject = policy.metadata.name, policy.spec.subject
    without_lines = [(rule[0], *rule[2:]) for rule in (*sorted(access), *sorted(limits))]
    digest = digest_of(name, subject.team, subject.user, without_lines)
    line = document.line_of(("metadata", "name"))
    return Policy(name, subject.team, subject.user, tuple(access), tuple(limits), file, line, digest)


def _limit_rules(rule: Rule, line: int) -> Iterator[LimitRule]:
    name, fails_closed = intern(rule.name), rule.failure_policy == "FailClosed"
    if rate := rule.rate:
        for dimension, value in ((Dimension.RPM, rate.rpm), (Dimension.TPM, rate.tpm)):
            if value:
                yield LimitRule(name, line, dimension, value, True, fails_closed)
    if budget := rule.budget:
        grant_milli_usd = budget.lease.grant_milli_usd or max(1, budget.limit_milli_usd // 1000)
        yield LimitRule(
            name,
            line,
            Dimension.BUDGET,
            budget.limit_milli_usd * MICRO_PER_MILLI,
            budget.hard_cap,
            fails_closed,
            grant_milli_usd * MICRO_PER_MILLI,
            budget.lease.renew_interval,
        )
