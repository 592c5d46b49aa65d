"""Groups as the config declares them, and who is in which."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pdp.core.rules import Subject

MAX_CALLER_GROUPS = 1000


class Group(NamedTuple):
    users: frozenset[str] = frozenset()
    teams: frozenset[str] = frozenset()


class Groups:
    """Indexed by member, so that finding a caller's groups costs the same in any size of company."""

    def __init__(self, declared: Mapping[str, Group]) -> None:
        self.declared = declared
        self._subjects = {name: Subject(group=name) for name in declared}
        self._of_user: dict[str, list[Subject]] = {}
        self._of_team: dict[str, list[Subject]] = {}
        for name, group in declared.items():
            for members, index in ((group.users, self._of_user), (group.teams, self._of_team)):
                for member in members:
                    index.setdefault(member, []).append(self._subjects[name])

    def of(self, team: str, user: str, asserted: Iterable[str] = ()) -> set[Subject]:
        """An identity provider knows many groups that no policy is about, so undeclared ones are passed over."""
        found = {*self._of_team.get(team, ()), *self._of_user.get(user, ())}
        if asserted:
            found.update(filter(None, map(self._subjects.get, asserted)))
        return found
