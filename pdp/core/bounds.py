"""Which counters a call takes from, and which limit binds on each."""

from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

from pdp.core.access import Caller, subjects_of
from pdp.core.counters import Counter, Unit, Window
from pdp.core.limits import Candidate, Limit, by_measure, in_force, smallest, smallest_blocking
from pdp.core.measures import Measure
from pdp.core.rules import Subject
from pdp.core.snapshot import Snapshot
from pdp.core.tags import values_of

# Longest first, so that a refusal names the limit that takes longest to clear.
_WINDOWS = (Window.MONTH, Window.WEEK, Window.DAY, Window.SESSION, Window.MINUTE, Window.IN_FLIGHT)
_UNITS = (Unit.MICRO_USD, Unit.REQUESTS, Unit.TOKENS)


class Bound(NamedTuple):
    """With no limits, the counter only counts this call, because it may limit another."""

    counter: Counter
    # The smallest limit that blocks, or else the smallest.
    limit: Limit | None
    # The smallest of all.
    warn: Limit | None


def candidates_for(snapshot: Snapshot, caller: Caller) -> dict[Measure, list[Candidate]]:
    """All that is said about each of the caller's counters, for any model, whether or not it is in force."""
    return by_measure(snapshot.candidates(*limited_as(snapshot, caller)))


def limited_as(snapshot: Snapshot, caller: Caller) -> tuple[list[Subject], Set[Subject]]:
    """The caller's subjects, and the inexact ones. An override may be for one of them with some tags."""
    subjects, inexact = subjects_of(snapshot, caller), caller.inexact
    if not snapshot.overridden_tags:
        return subjects, inexact
    tagged = {
        subject._replace(tags=values_of(names, caller.tags)): subject
        for subject in subjects
        for names in snapshot.overridden_tags
        if not subject.tags
    }
    inexact |= {narrow for narrow, subject in tagged.items() if subject in inexact}
    return list(dict.fromkeys((*subjects, *sorted(tagged)))), inexact


def bounds_for(snapshot: Snapshot, caller: Caller, model: str | None) -> tuple[Bound, ...]:
    """For a resolved model, or with None, for every model. What this gateway does not enforce is left out."""
    named = candidates_for(snapshot, caller)
    # A user's next call may come with a group or from a team that this one did not.
    counted = {
        *snapshot.member_measures,
        *(measure for measure, candidates in named.items() if any(each.limits for each in candidates)),
    }
    bounds: dict[Counter, Bound] = {}
    for measure in sorted(counted, key=_order):
        if measure.by_session and not caller.session:
            continue
        counter = counter_for(measure, caller)
        if (model is None or counter.scope.covers_model(model)) and snapshot.deployment.enforces.issuperset(
            measure.needs
        ):
            limits = in_force(named.get(measure, ()))
            if same := bounds.get(counter):
                limits = [*limits, *filter(None, (same.limit, same.warn))]
            warn = smallest(limits)
            bound = Bound(counter, smallest_blocking(limits) or warn, warn)
            bounds[counter] = bound if measure.by_user or measure.tags else _shared(bound)
    return tuple(bounds.values())


def counter_for(measure: Measure, caller: Caller) -> Counter:
    """Callers with no user are one user within each team, so that no team can spend what another has."""
    if measure.by_user and caller.team and not caller.user:
        measure = measure._replace(by_team=True)
    return measure.counter(caller.team, caller.user, caller.tags, caller.session)


@lru_cache(maxsize=4096)
def _order(measure: Measure) -> tuple[object, ...]:
    """Within a window and unit, the narrowest scope comes first."""
    wide = not measure.by_user, not measure.by_team, not measure.group, not measure.tags, not measure.models
    names = measure.group, measure.tags, measure.models, measure.by_session
    return _WINDOWS.index(measure.window), _UNITS.index(measure.unit), *wide, *names


@lru_cache(maxsize=4096)
def _shared(bound: Bound) -> Bound:
    """The meter keeps each caller's bounds, and thousands of callers have the same team's and company's."""
    return bound
