"""A diff as text, as Markdown and as data."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pdp.authoring.access_diff import AccessChange, Models, Names, Pair
from pdp.authoring.diff import Bound, Diff, LimitChange
from pdp.core.counters import dollars

LIMIT_LABELS = {
    "rpm": "rpm",
    "tpm": "tpm",
    "tokens_per_day": "tokens a day",
    "budget": "budget",
    "hard_cap": "hard cap",
}
_NAMES_SHOWN = 8
_LINES_SHOWN = 100
# Three sections of this size fit in a GitHub comment, which holds 65,536 characters.
_CHARACTERS_SHOWN = 20_000
_NO_CHANGE = "No caller gains or loses anything."


def limit_amount(limit: str, value: int) -> str:
    return dollars(value) if limit in ("budget", "hard_cap") else f"{value:,}"


def as_data(diff: Diff) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if hasattr(value, "_asdict"):
            return {name: plain(field) for name, field in value._asdict().items()}
        is_nested = isinstance(value, list) and value and hasattr(value[0], "_asdict")
        return list(map(plain, value)) if is_nested else value

    return {"widens": diff.widens, **plain(diff)}


def as_text(diff: Diff, whole: bool) -> str:
    sections = _Wording(str, whole).sections(diff)
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections) or _NO_CHANGE


def as_markdown(diff: Diff, whole: bool) -> str:
    sections = _Wording(_code, whole).sections(diff)
    parts = [f"### {title}\n" + "\n- ".join(["", *lines]) for title, lines in sections]
    return "\n\n".join(["## Who this change affects", *(parts or [_NO_CHANGE])])


def _code(text: str) -> str:
    """A code span, in which a name cannot become a link, a mention or HTML."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


class _Wording:
    def __init__(self, mark: Callable[[str], str], whole: bool) -> None:
        self._mark = mark
        self._whole = whole

    def sections(self, diff: Diff) -> Iterator[tuple[str, list[str]]]:
        for title, widens in (("Widens", True), ("Narrows", False)):
            lines = [self._mark(change.message) for change in diff.settings if change.widens and widens]
            lines += self._accesses([change for change in diff.access if change.widens == widens])
            lines += [self._limit(change) for change in diff.limits if change.widens == widens]
            if lines:
                yield f"{title} ({len(lines):,})", self._first(lines)
        if lines := [self._mark(change.message) for change in diff.settings if not change.widens]:
            yield f"Settings ({len(lines):,})", self._first(lines)

    def _first(self, lines: list[str]) -> list[str]:
        size = 0
        for count, line in enumerate([] if self._whole else lines):
            if count == _LINES_SHOWN or (size := size + len(line) + 3) > _CHARACTERS_SHOWN:
                return [*lines[:count], f"and {len(lines) - count:,} more; --all shows them"]
        return lines

    def _list(self, items: Sequence[Any], spell: Callable[[Any], str] | None = None, joint: str = ", ") -> str:
        shown = items if self._whole else items[:_NAMES_SHOWN]
        more = f" and {len(items) - len(shown):,} more" if len(shown) < len(items) else ""
        return joint.join(map(spell or self._mark, shown)) + more

    def _some(self, noun: str, names: list[str]) -> str:
        return f"{noun}{'s' if len(names) > 1 else ''} {self._list(names)}"

    def _names(self, noun: str, group: Names) -> str:
        if group.kind == "only":
            return self._some(noun, group.names)
        if group.kind == "all_except":
            return f"any {noun}" + (f" (except {self._list(group.names)})" if group.names else "")
        return f"any {noun} without its own rules" + (f" (and {self._list(group.names)})" if group.names else "")

    def _pair(self, pair: Pair) -> str:
        return f"user {self._mark(pair[1])} in team {self._mark(pair[0])}"

    def _who(self, change: AccessChange) -> str:
        if change.pairs:
            return self._list(change.pairs, self._pair)
        everyone = Names("all_except", [])
        if change.teams.kind == change.users.kind == "all_except":
            named = [("team", change.teams.names), ("user", change.users.names)]
            left_out = " or ".join(self._some(noun, names) for noun, names in named if names)
            who = f"anyone else (not {left_out})" if left_out else "everyone"
        elif change.users == everyone:
            who = self._names("team", change.teams)
        else:
            who = f"{self._names('user', change.users)} in {self._names('team', change.teams)}"
        return f"{who}, but not {self._list(change.except_pairs, self._pair)}" if change.except_pairs else who

    def _models(self, models: Models) -> str:
        if models.pattern == "*":
            return f"any model other than {self._list(models.exceptions)}" if models.exceptions else "every model"
        return self._mark(models.pattern) + (
            f" (except {self._list(models.exceptions)})" if models.exceptions else ""
        )

    def _accesses(self, changes: list[AccessChange]) -> Iterator[str]:
        """An edit to a team reaches each user with their own rules differently. Many such lines become one."""
        by_teams = defaultdict(list)
        for change in changes:
            if self._whole or change.pairs or change.users.kind != "only":
                yield self._access(change)
            else:
                by_teams[change.teams.kind, tuple(change.teams.names)].append(change)
        for group in by_teams.values():
            if len(group) <= _NAMES_SHOWN:
                yield from map(self._access, group)
                continue
            users = sorted({user for change in group for user in change.users.names})
            models = self._list([models for change in group for models in change.models], self._models)
            who = f"{self._some('user', users)} in {self._names('team', group[0].teams)}"
            yield f"{who}: may each {'gain' if group[0].widens else 'lose'} some of {models}; --all shows which"

    def _access(self, change: AccessChange) -> str:
        joint = "; " if change.models[0].pattern == "*" else ", "
        models = self._list(change.models, self._models, joint)
        return f"{self._who(change)}: {'gains' if change.widens else 'loses'} {models}"

    def _limit(self, change: LimitChange) -> str:
        old, new = change.old, change.new

        def spell(bound: Bound | None) -> str:
            if bound is None:
                return "unlimited"
            traits = [] if change.limit in ("rpm", "tpm", "hard_cap") else ["blocks" if bound.blocks else "warns"]
            if old and new and old.fails_closed != new.fails_closed:
                traits.append("FailClosed" if bound.fails_closed else "FailOpen")
            return limit_amount(change.limit, bound.value) + (f" ({', '.join(traits)})" if traits else "")

        return f"{self._some('team', change.teams)}: {LIMIT_LABELS[change.limit]} {spell(old)} -> {spell(new)}"
