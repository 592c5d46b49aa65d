"""All the files together: what they hold, or everything that is wrong with them."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pdp.config import Config, read_config
from pdp.config.providers import routing_to, upstreams
from pdp.core.catalog import Catalog
from pdp.core.index import FileRules, index_files
from pdp.core.names import quoted, suggestion
from pdp.core.reindex import reindexed
from pdp.core.routing import Routing
from pdp.core.rules import Dimension, Per, Policy, location
from pdp.policy.child import parse_all, parse_all_in_child
from pdp.policy.problems import FilesRefused, Problem
from pdp.policy.remembered import parse_remembering
from pdp.policy.scan import Identity, Scan, scan
from pdp.policy.tree import read_bytes

MAX_POLICIES = 200_000
# About fifty policies: 10 ms of a shared GIL, against the third of a second that a child takes to start.
_PARSE_INLINE_BYTES = 16 * 1024
# Each compares a name with every declared one.
_MAX_SUGGESTIONS = 10


@dataclass(frozen=True)
class PolicySet:
    policies: Sequence[Policy]
    config: Config
    warnings: Sequence[Problem]
    routing: Routing

    def index(self) -> FileRules:
        return self._index(self.policies, self.config.catalog(self.routing))

    def index_after(self, before: "PolicySet", its_rules: FileRules) -> FileRules:
        """The same, in time that depends on what has changed."""
        if self.config is not before.config:
            return self.index()
        index = partial(self._index, catalog=its_rules.catalog)
        return reindexed(its_rules, self.policies, before.not_in(self), self.not_in(before), index)

    def not_in(self, other: "PolicySet") -> list[Policy]:
        """The loader gives the very same objects for a file that has not changed."""
        same = set(map(id, other.policies))
        return [policy for policy in self.policies if id(policy) not in same]

    def _index(self, policies: Sequence[Policy], catalog: Catalog) -> FileRules:
        config = self.config
        return index_files(
            policies,
            catalog,
            config.team_records(),
            config.group_records(),
            config.prices(),
            config.tag_rules(),
            {name: sorted(entry.ids) for name, entry in config.teams.items() if entry.ids},
        )


@dataclass
class _Parsed:
    identity: Identity
    policies: list[Policy] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


class Loader:
    """Parses only the files that changed since the last load."""

    def __init__(
        self,
        paths: Sequence[str],
        config_file: str | None = None,
        enforced: Set[Dimension] = frozenset(Dimension),
        allow_empty: bool = False,
        memory: Path | None = None,
    ) -> None:
        """`memory` is a file in which a large first load is kept for the next process."""
        self._memory = memory
        self._paths = paths
        self._config_file = config_file
        self._enforced = enforced
        self._allow_empty = allow_empty
        self._parsed: dict[str, _Parsed] = {}
        self._config: tuple[Identity | None, Config] = None, Config()
        self._in_force: set[str] = set()
        self._routing: Routing | None = None

    def scan(self) -> Scan:
        return scan(self._paths, self._config_file)

    def load(
        self, found: Scan, *, serving: bool = False, progress: Callable[[int], None] | None = None
    ) -> PolicySet:
        """Raises FilesRefused. `progress` is told how many policies have been parsed."""
        problems, warnings = list(found.problems), list(found.warnings)
        problems += (config_problems := self._refresh_config(found.config))
        problems += self._refresh_policies(found, serving, progress)
        policies: list[Policy] = []
        for file, parsed in self._parsed.items():
            policies += parsed.policies
            problems += parsed.problems
            if parsed.policies or parsed.problems:
                continue
            if file in self._in_force:
                problems.append(Problem(file, 0, "lost all its policies; to remove them, delete the file"))
            else:
                warnings.append(Problem(file, 0, "holds no policy"))
        problems += _repeated_names(policies)
        if not config_problems:
            problems += _group_problems(policies, self._config[1], self._config_file)
            problems += _tag_problems(policies, self._config[1])
        if not self._allow_empty:
            message = "no policy is here, as with a wrong mount; if that is meant, pass --allow-empty"
            warnings += [Problem(folder, 0, message) for folder in found.empty_folders]
            if not (policies or problems):
                problems += [Problem(path, 0, message) for path in self._paths]
        if problems:
            raise FilesRefused(problems)
        # Calls go to the same providers until a restart, whatever the config says by then.
        self._routing = self._routing or routing_to(upstreams(self._config[1].providers))
        return PolicySet(policies, self._config[1], warnings, self._routing)

    def mark_in_force(self) -> None:
        """Note that the last load is being served, so that emptying one of its files is a bad edit."""
        self._in_force = {file for file, parsed in self._parsed.items() if parsed.policies}
        if self._config_file and self._config[1].model_fields_set:
            self._in_force.add(self._config_file)

    def _refresh_config(self, identity: Identity | None) -> Sequence[Problem]:
        if self._config_file and identity and identity != self._config[0]:
            try:
                config = read_config(self._config_file, self._enforced)
            except FilesRefused as refusal:
                return refusal.problems
            if self._config_file in self._in_force and not config.model_fields_set:
                return [Problem(self._config_file, 0, "lost all its settings")]
            self._config = identity, config
        return []

    def _refresh_policies(
        self, found: Scan, serving: bool, progress: Callable[[int], None] | None
    ) -> list[Problem]:
        unreadable: list[Problem] = []
        current: dict[str, _Parsed] = {}
        changed = []
        for file, identity in found.files.items():
            if (known := self._parsed.get(file)) and known.identity == identity:
                current[file] = known
            else:
                changed.append(file)

        def contents() -> Iterator[tuple[str, bytes]]:
            for file in changed:
                try:
                    data = read_bytes(file)
                except FilesRefused as refusal:
                    # Not remembered: a fault in reading can pass while the file stays the same.
                    unreadable.extend(refusal.problems)
                else:
                    current[file] = _Parsed(found.files[file])
                    yield file, data

        large = sum(found.files[file].size for file in changed) > _PARSE_INLINE_BYTES
        count = sum(len(parsed.policies) for parsed in current.values())
        parser: Callable[..., Iterator[Policy | Problem]] = parse_all
        if large and serving:
            parser = parse_all_in_child
        elif large and self._memory and not self._parsed:
            parser = partial(parse_remembering, self._memory)
        for item in parser(contents(), self._enforced):
            if isinstance(item, Problem):
                current[item.file].problems.append(item)
                continue
            current[item.file].policies.append(item)
            count += 1
            if count > MAX_POLICIES:
                raise FilesRefused(
                    [Problem(item.file, item.line, f"passes the limit of {MAX_POLICIES:,} policies")]
                )
            if progress:
                progress(count)
        self._parsed = {file: current[file] for file in found.files if file in current}
        return unreadable


def _group_problems(policies: Iterable[Policy], config: Config, config_file: str | None) -> Iterator[Problem]:
    where = location(config_file, 0) if config_file else "a config file, and pass it with --config"
    suggestions = 0
    for policy in policies:
        if not policy.group:
            continue
        context, group = f"policy {quoted(policy.name)}:", quoted(policy.group)
        if policy.group not in config.groups:
            suggestions += 1
            nearest = suggestion(policy.group, config.groups) if suggestions <= _MAX_SUGGESTIONS else ""
            message = f"{context} group {group} is not declared: add it under groups in {where}{nearest}"
            yield Problem(policy.file, policy.group_line, message)
        elif not config.groups[policy.group].teams:
            for name, line in {rule.name: rule.line for rule in policy.limits if rule.per is Per.TEAM}.items():
                remedy = f"list its teams in {where}, or write per: all or per: user"
                message = f"{context} rule {quoted(name)} has per: team, but group {group} lists no team: {remedy}"
                yield Problem(policy.file, line, message)


def _tag_problems(policies: Iterable[Policy], config: Config) -> Iterator[Problem]:
    for policy in policies:
        named = {rule.per_tag: rule.line for rule in policy.limits if rule.per_tag}
        if not (named or policy.tags):
            continue
        context = f"policy {quoted(policy.name)}:"
        for tag, line in (named | {tag: policy.group_line for tag, _ in policy.tags}).items():
            if tag not in config.tags:
                remedy = f"add it under tags in the config{suggestion(tag, config.tags)}"
                yield Problem(policy.file, line, f"{context} tag {quoted(tag)} is not declared: {remedy}")
        if any(tag in config.tags and config.tags[tag].client for tag, _ in policy.tags):
            widening = {(rule.name, rule.line, "allow") for rule in policy.access if rule.allow}
            widening |= {(rule.name, rule.line, "unlimited") for rule in policy.limits if rule.unlimited}
            for name, line, what in sorted(widening):
                why = "any client can send this tag, so its policy may only restrict: use deny, or a limit"
                yield Problem(policy.file, line, f"{context} rule {quoted(name)} has {what}, but {why}")


def _repeated_names(policies: Iterable[Policy]) -> Iterator[Problem]:
    first_named: dict[str, Policy] = {}
    for policy in policies:
        if (first := first_named.setdefault(policy.name, policy)) is not policy:
            message = f"policy {quoted(policy.name)}: metadata.name is already used at "
            yield Problem(policy.file, policy.line, message + location(first.file, first.line))
