"""The enforceability gate: a valid rule that nothing would enforce is refused."""

from collections.abc import Iterable, Iterator, Set

from pdp.core.rules import Dimension
from pdp.policy.schema import Rule, Subject


def unenforced(declared: Iterable[Dimension], enforced: Set[Dimension]) -> Iterator[str]:
    for dimension in declared:
        if dimension not in enforced:
            yield f"declares {dimension}, which is in neither the enforces nor the enforcedElsewhere setting"


def objections(rule: Rule, subject: Subject, enforced: Set[Dimension]) -> Iterator[str]:
    if rule.routing is not None:
        yield "is a routing rule, and nothing here enforces routing"
    if subject.user and (rule.budget or rule.rate):
        kind = "budget" if rule.budget else "rate"
        yield f"sets a {kind} for a user, but limits are enforced only for whole teams"
    declared = {
        Dimension.MODEL_ACCESS: rule.model_access,
        Dimension.BUDGET: rule.budget,
        Dimension.RPM: rule.rate and rule.rate.rpm,
        Dimension.TPM: rule.rate and rule.rate.tpm,
    }
    yield from unenforced((dimension for dimension, value in declared.items() if value), enforced)
