"""The enforceability gate: a valid rule that nothing would enforce is refused."""

from collections.abc import Iterable, Iterator, Sequence, Set

from pydantic.alias_generators import to_camel

from pdp.core.catalog import NO_ALIASES
from pdp.core.measures import Measure
from pdp.core.rules import Dimension, LimitRule, Per, Subject
from pdp.policy.schema import UNENFORCED_KINDS, Rule

_EVERY_DIMENSION = frozenset(Dimension)


def unenforced(declared: Iterable[Dimension], enforced: Set[Dimension]) -> Iterator[str]:
    for dimension in declared:
        if dimension not in enforced:
            how = "calls Admit" if dimension is Dimension.SCOPED_LIMITS else "enforces it"
            yield (
                f"declares {dimension}, which is in neither the enforces nor the enforcedElsewhere setting; "
                f"if the gateway {how}, add {dimension} to enforces"
            )


def objections(
    rule: Rule, limits: Sequence[LimitRule], subject: Subject, enforced: Set[Dimension]
) -> Iterator[str]:
    """`limits` is what the rule sets."""
    for kind in map(to_camel, rule.model_fields_set.intersection(UNENFORCED_KINDS)):
        yield f"is {'an' if kind[0] == 'o' else 'a'} {kind} rule, and nothing here enforces {kind}; remove the rule"
    if rule.budget and rule.budget.premium is not None:
        yield "has budget.premium, and nothing here falls back to another model; write a second budget with models"
    if limits and not (subject.team or subject.user or subject.tags or rule.per):
        yield (
            f"needs per, as it limits {'a group' if subject.group else 'everyone'}: "
            "write per: all for one shared limit, per: team for one each team, or per: user for one each user"
        )
    elif subject.user and rule.per == Per.TEAM:
        yield "has per: team, but its subject is a user; remove per, and name a team in the subject if one is meant"
    elif not enforced >= _EVERY_DIMENSION:
        needs = [
            need
            for limit in limits
            if not limit.unlimited
            for need in Measure.of_rule(subject, limit, NO_ALIASES).needs
        ]
        yield from unenforced([Dimension.MODEL_ACCESS] if rule.model_access else dict.fromkeys(needs), enforced)
