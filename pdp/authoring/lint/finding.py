"""A warning about a policy, before its line has been looked up."""

from typing import NamedTuple

from pdp.policy.validation import FieldPath


class Finding(NamedTuple):
    policy: str
    # Empty when the path starts at the document, not at a rule.
    rule: str
    path: FieldPath
    message: str
