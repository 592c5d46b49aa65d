"""From one file's bytes to its policies."""

from collections.abc import Iterable, Iterator, Set
from functools import lru_cache, partial
from itertools import islice
from sys import intern
from typing import Any, TypeVar

from pydantic import ValidationError

from pdp.core.counters import Unit, Window
from pdp.core.digest import digest_of
from pdp.core.names import quoted
from pdp.core.rules import MICRO_PER_MILLI, AccessRule, Dimension, LimitRule, Per, Policy, Subject
from pdp.policy import gate
from pdp.policy.problems import MAX_PROBLEMS, TOO_MANY, Problem
from pdp.policy.schema import GovernancePolicy, PolicyList, Rule
from pdp.policy.tree import Document, documents
from pdp.policy.validation import faults, located

_Item = TypeVar("_Item")

_WINDOWS = {"CalendarDay": Window.DAY, "CalendarWeek": Window.WEEK, "CalendarMonth": Window.MONTH}
# Documents take a hundred times their bytes in memory, so those of a larger file are held one at a time.
_SMALL_FILE_BYTES = 1024 * 1024


def parse(file: str, data: bytes, enforced: Set[Dimension]) -> Iterator[Policy | Problem]:
    """Every policy in the file, and everything that is wrong with it."""
    room = MAX_PROBLEMS
    for item in _parse_to_the_end(file, data, enforced):
        if isinstance(item, Problem) and (room := room - 1) < 0:
            yield Problem(file, 0, TOO_MANY)
            return
        yield item


def policy_documents(file: str, data: bytes, problems: list[Problem]) -> Iterator[Document]:
    """The file's documents, with the items of a Kubernetes list in its place."""
    for document in documents(file, data, problems):
        match document.value:
            case {"kind": "List" | "GovernancePolicyList"}:
                try:
                    items = PolicyList.model_validate(document.value).items
                except ValidationError as error:
                    problems += [located(file, document, *fault) for fault in faults(PolicyList, error)]
                else:
                    yield from (Document(item, document.line_of(("items", n))) for n, item in enumerate(items))
            case _:
                yield document


def _parse_to_the_end(file: str, data: bytes, enforced: Set[Dimension]) -> Iterator[Policy | Problem]:
    problems: list[Problem] = []
    at_once = 16 if len(data) <= _SMALL_FILE_BYTES else 1
    found = _ahead(policy_documents(file, data, problems), at_once)
    for item in _ahead(_validated(file, found), at_once):
        yield from [item] if isinstance(item, Problem) else _flatten(file, *item, enforced)
    yield from problems


def _ahead(items: Iterator[_Item], count: int) -> Iterator[_Item]:
    """The steps of parsing are a seventh faster if they take long turns, as each fills the processor's caches."""
    while several := list(islice(items, count)):
        yield from several


def _validated(file: str, found: Iterable[Document]) -> Iterator[tuple[Document, GovernancePolicy] | Problem]:
    for document in found:
        try:
            yield document, GovernancePolicy.model_validate(document.value)
        except ValidationError as error:
            for path, message in faults(GovernancePolicy, error):
                yield located(file, document, path, message, _context(document.value))


def _context(value: Any) -> str:
    match value:
        case {"metadata": {"name": str(name)}}:
            return f"policy {quoted(name)}"
    return ""


def _flatten(
    file: str, document: Document, policy: GovernancePolicy, enforced: Set[Dimension]
) -> Iterator[Policy | Problem]:
    name, written = policy.metadata.name, policy.spec.subject
    subject = Subject(written.team, written.user, written.group, tuple(written.tag.items()))
    access: list[AccessRule] = []
    limits: list[LimitRule] = []
    names = set()
    for index, rule in enumerate(policy.spec.rules):
        line = document.line_of(("spec", "rules", index))
        if lists := rule.model_access:
            allow, deny = _shared(tuple(lists.allow)), _shared(tuple(lists.deny))
            access.append(AccessRule(intern(rule.name), line, allow, deny, rule.default))
        limits += (own := list(_limit_rules(rule, line)))
        objections = list(gate.objections(rule, own, subject, enforced))
        if rule.name in names:
            objections.append("has the name of an earlier rule")
        names.add(rule.name)
        for objection in objections:
            yield Problem(file, line, f"policy {quoted(name)}: rule {quoted(rule.name)} {objection}")
    unplaced = [rule._replace(line=0) for rules in (sorted(access), sorted(limits)) for rule in rules]
    yield Policy(
        name,
        subject.team,
        subject.user,
        tuple(access),
        tuple(limits),
        file,
        document.line_of(("metadata", "name")),
        digest_of(name, subject, unplaced),
        subject.group,
        document.line_of(("spec", "subject", "group" if subject.group else "tag")) if subject.asserted_as else 0,
        subject.tags,
    )


@lru_cache(256)
def _shared(models: tuple[str, ...]) -> tuple[str, ...]:
    """Many policies list the same models, and need not each hold the list."""
    return tuple(map(intern, models))


def _limit_rules(rule: Rule, line: int) -> Iterator[LimitRule]:
    per, _, per_tag = (rule.per or Per.ALL).partition(":")
    limit = partial(
        LimitRule,
        intern(rule.name),
        line,
        blocks=True,
        fails_closed=rule.failure_policy == "FailClosed",
        per=Per.ALL if per_tag else Per(per),
        per_tag=per_tag,
        models=_shared(tuple(rule.models)),
        default=rule.default,
    )
    if rate := rule.rate:
        for unit, value in ((Unit.REQUESTS, rate.rpm), (Unit.TOKENS, rate.tpm)):
            if value or rate.unlimited:
                yield limit(unit, Window.MINUTE, value)
    if budget := rule.budget:
        whole_session = [Window.SESSION] if per == Per.SESSION and "period" not in budget.model_fields_set else []
        every_window = [*_WINDOWS.values(), *whole_session]
        for window in every_window if budget.unlimited else whole_session or [_WINDOWS[budget.period]]:
            yield limit(
                Unit.MICRO_USD,
                window,
                budget.micro_usd or budget.limit_milli_usd * MICRO_PER_MILLI,
                blocks=budget.hard_cap,
                grant=budget.lease.grant_milli_usd * MICRO_PER_MILLI,
                renew_seconds=budget.lease.renew_interval,
                admin_contact=intern(budget.admin_contact),
            )
    if quota := rule.token_quota:
        yield limit(Unit.TOKENS, _WINDOWS[quota.period], quota.limit_tokens)
    if rule.concurrency:
        yield limit(Unit.REQUESTS, Window.IN_FLIGHT, rule.concurrency.max)
