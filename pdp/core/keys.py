"""API keys: what one stands for, how it is written, and the set that a sidecar checks them against.

A key is PREFIX, the revision of the change that made it, and 160 random bits. Only its hash is kept. The revision
tells a key that is too new for this sidecar to know from one that is simply wrong, without asking the database.
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from hashlib import sha256
from typing import NamedTuple

from pdp.core.errors import Invalid, Unauthenticated
from pdp.core.groups import MAX_CALLER_GROUPS
from pdp.core.models import check_entry, check_list_size
from pdp.core.names import check_name, check_user
from pdp.core.tags import check_tags

PREFIX = "pdp_"
MAX_KEYS_AT_ONCE = 10_000
# A key that someone made in the console ends this long after they last signed in.
SELF_MADE_SECONDS = 30 * 86_400
MAX_SELF_MADE_KEYS = 20

_FORM = re.compile(PREFIX + "([0-9a-f]{12})[0-9a-f]{40}")
# Revisions are milliseconds by the database's clock, which a sidecar's own may trail.
_CLOCKS_DIFFER_SECONDS = 86_400
# OpenSSL copies one faster than it starts one.
_SHA256 = sha256()


class ApiKey(NamedTuple):
    """What checking a key needs. A sidecar holds one of these for every key."""

    id: str = ""
    team: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()
    # None restricts nothing.
    models: tuple[str, ...] | None = None
    tags: tuple[tuple[str, str], ...] = ()
    acts_for_users: bool = False
    # Seconds since 1970, or infinity.
    until: float = float("inf")
    revoked: bool = False
    self_made: bool = False

    def checked(self) -> "ApiKey":
        if not (self.team or self.user):
            raise Invalid("a key needs a team, a user or both")
        if self.acts_for_users and not self.team:
            raise Invalid("a key that acts for users needs a team")
        if len(self.groups) > MAX_CALLER_GROUPS:
            raise Invalid(f"a key has {len(self.groups):,} groups; the limit is {MAX_CALLER_GROUPS:,}")
        check_list_size(len(self.models or ()), "models")
        return self._replace(
            team=self.team and check_name(not_a_secret(self.team, "team"), "team"),
            user=self.user and check_user(not_a_secret(self.user, "user"), "user"),
            groups=tuple(sorted({check_name(group, "a group") for group in self.groups})),
            models=self.models and tuple(dict.fromkeys(check_entry(entry, "a model") for entry in self.models)),
            tags=tuple(tag for tag in check_tags(dict(self.tags), "tags") if tag[1]),
        )


class BadKey(Unauthenticated):
    """Its text is the sentence that the caller reads."""

    def __init__(self, reason: str, message: str, key: ApiKey | None = None) -> None:
        super().__init__(message)
        # As in the decision log: key_unknown, key_expired or key_revoked.
        self.reason = reason
        self.key = key


@dataclass(frozen=True, slots=True, eq=False)
class Keyring:
    """Every key, by its hash. Those that have ended stay, so that their holders can be told why."""

    # Of the newest change that it holds. None until the database has been read.
    revision: int | None = None
    keys: Mapping[bytes, ApiKey] = field(default_factory=dict)
    # By id, what is wrong with each row that makes no key.
    faults: Mapping[str, str] = field(default_factory=dict)

    def check(self, secret: str, now: float, zone: tzinfo) -> ApiKey:
        key = self.keys.get(hash_of(secret))
        if key is None:
            form = "" if _FORM.fullmatch(secret) else f" A key is {PREFIX} and 52 letters and digits."
            raise BadKey("key_unknown", f"This API key is not one that the gateway knows.{form}")
        if key.revoked:
            raise BadKey("key_revoked", f"This API key ({key.id}) was revoked.", key)
        if key.until <= now:
            ended = (
                f"This API key ({key.id}) expired on {datetime.fromtimestamp(key.until, zone):%Y-%m-%d %H:%M %Z}."
            )
            raise BadKey("key_expired", ended + " Sign in to the console to renew it." * key.self_made, key)
        return key

    def may_be_newer(self, secret: str, now: float) -> bool:
        """Whether the key claims to come from a change that has not been read yet."""
        form = _FORM.fullmatch(secret)
        return bool(form and (self.revision or 0) < int(form[1], 16) < (now + _CLOCKS_DIFFER_SECONDS) * 1000)


def not_a_secret(text: str, field: str) -> str:
    """A key that is pasted in the wrong place must be neither stored nor quoted back."""
    if _FORM.search(text):
        raise Invalid(f"{field} holds a key itself, which is secret")
    return text


def new_secret(revision: int) -> str:
    return f"{PREFIX}{revision:012x}{secrets.token_hex(20)}"


def hash_of(secret: str) -> bytes:
    digest = _SHA256.copy()
    digest.update(secret.encode("utf-8", "replace"))
    return digest.digest()


def id_of(secret: str) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"key_{hash_of(secret)[:6].hex()}"
