"""API keys."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TypeVar

from sqlalchemy import Connection

from pdp.core.counters import Scope
from pdp.core.errors import Forbidden, Invalid, NotFound, Unavailable
from pdp.core.keys import MAX_KEYS_AT_ONCE, PREFIX, ApiKey, not_a_secret
from pdp.core.names import check_name, check_user, printable, quoted, suggestion
from pdp.core.roles import Actor
from pdp.core.until import read_until
from pdp.engine import wire
from pdp.server.admin.base import AdminCalls, for_people, for_viewers, page_of
from pdp.server.admin.typos import likely_typos
from pdp.store import keys, sign_ins
from pdp.store.keys import KeyFilter, KeyRecord
from pdp.store.tables import database_now
from pdp.v1 import keys_pb2 as pb

Result = TypeVar("Result")

_MOST_WARNINGS = 20


class KeyCalls(AdminCalls):
    def CreateKeys(self, request: pb.CreateKeysRequest, actor: Actor) -> pb.CreateKeysResponse:
        if not 0 < len(request.keys) <= MAX_KEYS_AT_ONCE:
            raise Invalid(f"keys must have from 1 to {MAX_KEYS_AT_ONCE:,} entries, not {len(request.keys):,}")
        now = self._database.read(database_now)
        drafts = [self._draft(each, now) for each in request.keys]
        made = self._change_keys(lambda connection: keys.create(connection, actor.subject, drafts))
        return pb.CreateKeysResponse(
            keys=[pb.CreatedKey(key=secret, details=self._key_message(record)) for secret, record in made],
            warnings=islice(self._doubts(request.keys), _MOST_WARNINGS),
        )

    @for_people
    @for_viewers
    def ListKeys(self, request: pb.ListKeysRequest, actor: Actor) -> pb.ListKeysResponse:
        if not request.search.isprintable():
            raise Invalid("search has a character that is not printable")
        wanted = _seen_by(actor)._replace(
            id=_id(request.id), user=_user(request.user), search=request.search, working=not request.ended
        )
        if request.team:
            actor.must_see(team := check_name(request.team, "team"))
            wanted = wanted._replace(teams=frozenset([team]), reader="")
        self._state.keys.save_uses()
        found, token = self._database.read(
            lambda connection: keys.listing(connection, wanted, page_of(request.page))
        )
        return pb.ListKeysResponse(keys=map(self._key_message, found), next_page_token=token)

    @for_people
    def RevokeKeys(self, request: pb.RevokeKeysRequest, actor: Actor) -> pb.RevokeKeysResponse:
        if bool(request.id) == bool(request.user):
            raise Invalid("give either a key's id or a user")
        wanted = _seen_by(actor)._replace(id=_id(request.id), user=_user(request.user))
        if wanted.user and actor.super_admin:
            # A key in another letter case counts as this user's, so it must not outlive them.
            taken_as, holders = (
                self._state.holder.snapshot.user_names.spelling,
                self._state.holder.keys.keys.values(),
            )
            meant = taken_as(wanted.user)
            wanted = wanted._replace(spellings={key.user for key in holders if taken_as(key.user) == meant})

        def revoke(connection: Connection) -> list[KeyRecord]:
            # A leaver who is still signed in could make a key, whether or not they have one now.
            signed_out = bool(wanted.user) and actor.super_admin and sign_ins.end(connection, wanted.user)
            if not (found := keys.find(connection, wanted)) and not signed_out:
                whose = f"key {quoted(wanted.id)}" if wanted.id else f"key for user {quoted(wanted.user)}"
                raise NotFound(f"there is no {whose}")
            if not all(actor.manages(each.key.team, each.key.user) for each in found):
                raise Forbidden("a key can be revoked only by its user, a lead of its team or an admin")
            return keys.revoke(connection, actor.subject, wanted)

        revoked = map(self._key_message, self._change_keys(revoke))
        return pb.RevokeKeysResponse(keys=revoked, propagation_bound_seconds=self._resolver.ttl)

    def _change_keys(self, change: Callable[[Connection], Result]) -> Result:
        result = self._database.write(change)
        # The change is made, and a new secret must not be lost. The next refresh would put it in force here.
        with suppress(Unavailable):
            self._resolver.read_keys()
        return result

    def _draft(self, asked: pb.NewKey, now: float) -> KeyRecord:
        with _at(asked.origin):
            zone = self._state.holder.snapshot.deployment.timezone
            key = ApiKey(
                team=asked.team,
                user=asked.user,
                groups=tuple(asked.groups),
                models=tuple(asked.models) or None,
                tags=tuple(asked.tags.items()),
                acts_for_users=asked.acts_for_users,
                until=read_until(asked.until or "never", now, zone, may_be_never=True),
            )
            return KeyRecord(key.checked(), asked.name and check_name(not_a_secret(asked.name, "name"), "name"))

    def _doubts(self, asked: Sequence[pb.NewKey]) -> Iterator[str]:
        """A misspelled team or group escapes its rules. Users are not checked: most get a key before any usage."""
        snapshot = self._state.holder.snapshot
        declared = snapshot.groups.declared
        tags = snapshot.tags.declared
        for tag, origin in {tag: each.origin for each in reversed(asked) for tag in each.tags}.items():
            if tag not in tags:
                yield _from(origin, f"the config declares no tag {quoted(tag)}{suggestion(tag, tags)}")
        for team, origin in {each.team: each.origin for each in reversed(asked) if each.team}.items():
            if team not in snapshot.stored_teams:
                yield from (_from(origin, typo) for typo in likely_typos(snapshot, self._database, Scope(team)))
        for group, origin in {group: each.origin for each in reversed(asked) for group in each.groups}.items():
            if group not in declared:
                yield _from(origin, f"the config declares no group {quoted(group)}{suggestion(group, declared)}")

    def _key_message(self, record: KeyRecord) -> pb.ApiKey:
        key = record.key
        return pb.ApiKey(
            id=key.id,
            name=record.name,
            team=key.team,
            user=key.user,
            groups=key.groups,
            models=key.models,
            tags=dict(key.tags),
            acts_for_users=key.acts_for_users,
            self_made=key.self_made,
            created_by=record.created_by,
            created_at=wire.timestamp(record.created_at),
            until=None if key.until == math.inf else wire.timestamp(key.until),
            revoked_at=None if record.revoked_at is None else wire.timestamp(record.revoked_at),
            last_used_at=None if record.used_at is None else wire.timestamp(record.used_at),
            works=not key.revoked and key.until > self._now,
        )


def _seen_by(actor: Actor) -> KeyFilter:
    return KeyFilter(
        teams=None if actor.sees(None) else actor.teams, reader=actor.person.user if actor.person else ""
    )


def _id(text: str) -> str:
    if PREFIX in text:  # It must not be quoted back.
        raise Invalid("id must be a key's id, which starts with key_, and not the key itself")
    return text and check_name(text, "id")


def _user(text: str) -> str:
    return text and check_user(not_a_secret(text, "user"), "user")


def _from(origin: str, text: str) -> str:
    return f"{printable(origin[:300])}: {text}" if origin else text


@contextmanager
def _at(origin: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(_from(origin, str(error))) from None
