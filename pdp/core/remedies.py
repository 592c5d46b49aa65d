"""What would lift a block. A remedy is offered only if, on a copy of the state, the call is then allowed."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from enum import IntEnum, auto
from math import ceil, inf
from typing import NamedTuple

from pdp.core.access import Reason, Verdict
from pdp.core.bounds import candidates_for, counter_for
from pdp.core.caps import CapVerdict
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.errors import Invalid
from pdp.core.index import ModelRule
from pdp.core.limits import Limit, in_force
from pdp.core.measures import TEAM_BUDGET, TEAM_QUOTA, TEAM_RPM, TEAM_TPM, Measure
from pdp.core.metering.admission import LimitState, NoAccess, NoPrice, NoRoom
from pdp.core.metering.fit import Figures
from pdp.core.metering.wording import moment, named
from pdp.core.models import AllowList
from pdp.core.names import quoted
from pdp.core.overrides import Override
from pdp.core.periods import day_of, period_named
from pdp.core.prices import MILLION
from pdp.core.rules import MICRO_PER_MILLI, Subject, location
from pdp.core.trial import Trial

_MOST_OBSTACLES = 12
_RATE_OVERRIDE_HOURS = 2
# For each limit that a team's record can hold: its field, and its flag in `teams set` and `overrides add`.
_FIELDS = {
    TEAM_RPM: ("rpm", "--rpm"),
    TEAM_TPM: ("tpm", "--tpm"),
    TEAM_QUOTA: ("tokens_per_day", "--tokens-per-day"),
    TEAM_BUDGET: ("budget_milli_usd", "--budget-usd"),
}
# When these would end is known. Calls in flight may end at any time, and may then have spent what they hold.
_ENDING = (Reason.BUDGET_EXCEEDED, Reason.QUOTA_EXCEEDED, Reason.RATE_LIMITED, Reason.USAGE_CAP)


class Step(NamedTuple):
    text: str
    command: str = ""


class Means(IntEnum):
    """In the order in which they are offered."""

    NEW_SESSION = auto()
    REMOVAL = auto()
    OVERRIDE = auto()
    RELEASE = auto()
    LASTING = auto()


class WayPast(NamedTuple):
    """One obstacle, and the state without it."""

    means: Means
    steps: tuple[Step, ...]
    after: Trial


def remedies(trial: Trial, may_name: Callable[[Counter], bool]) -> list[tuple[Step, ...]]:
    """Any one of them lifts the block, if all its steps are taken. None names a counter that may not be named."""
    found = [_completed(way, may_name) for way in _ways_past(trial, may_name)]
    return list(filter(None, [*found, _waiting(trial)]))


def suspensions_of(trial: Trial) -> Iterator[Override | None]:
    """Each one that stands in the call's way. None is that of the team's record or config entry."""
    for _ in range(_MOST_OBSTACLES):
        if trial.admission.reason not in (Reason.TEAM_SUSPENDED, Reason.USER_SUSPENDED):
            break
        yield trial.override_named(trial.admission.denied_by)
        trial = _end_of_suspension(trial).after


def _completed(first: WayPast, may_name: Callable[[Counter], bool]) -> tuple[Step, ...]:
    """With a way past each obstacle that it uncovers, by the same means where there is one."""
    steps, trial = first.steps, first.after
    for _ in range(_MOST_OBSTACLES):
        if trial.admission.allowed:
            return steps
        if not (ways := _ways_past(trial, may_name)):
            break
        way = next((each for each in ways if each.means is first.means), ways[0])
        steps, trial = (*steps, *way.steps), way.after
    return ()


def _ways_past(trial: Trial, may_name: Callable[[Counter], bool]) -> list[WayPast]:
    """Past the obstacle that the refusal names."""
    match trial.admission.cause:
        case NoAccess(_, verdict):
            return [_way_to_model(trial, verdict)]
        case NoPrice(model, _):
            models = tuple(each._replace(unpriced=False) for each in trial.request.models)
            step = Step(f"Give model {quoted(model)} a `price` or `pricedAs`, under `models` in the config file.")
            return [WayPast(Means.LASTING, (step,), replace(trial, request=trial.request._replace(models=models)))]
        case CapVerdict() as verdict:
            return list(_ways_past_cap(trial, verdict))
        case NoRoom(state, _) if may_name(state.counter):
            return list(_ways_past_limit(trial, state))
    return []


def _ways_past_limit(trial: Trial, state: LimitState) -> Iterator[WayPast]:
    session = state.counter.scope.session
    # A new session has nothing on its counter, which is no help to a call that is larger than the limit.
    if (
        session
        and trial.with_figures({trial.claim_on(state.counter).key: Figures()}).admission_on(state.counter).allowed
    ):
        yield _new_session(trial)
    # Overrides and adjustments are never for a session.
    for ways in (_lasting,) if session else (_removal, _override, _releases, _lasting):
        with suppress(Invalid):  # No such override or record can be written.
            yield from (way for way in ways(trial, state) if way.after.admission_on(state.counter).allowed)


def _waiting(trial: Trial) -> tuple[Step, ...]:
    began, zone = trial.wall, trial.snapshot.deployment.timezone
    for _ in range(_MOST_OBSTACLES):
        if (admission := trial.admission).allowed:
            seconds = round(trial.wall - began)
            until = f"{seconds} s" if seconds < 60 else f"until {moment(trial.wall, zone)}"
            return (Step(f"Wait {until}."),) if seconds else ()
        override, retry_after = trial.override_named(admission.denied_by), admission.retry_after
        ends = trial.wall + retry_after if admission.reason in _ENDING and retry_after is not None else inf
        if (ends := min(ends, override.until if override else inf)) == inf:
            break
        # Rounded up to what the sentence can say.
        seconds = max(1, ceil(ends - began))
        trial = trial.at(began + seconds if seconds < 60 else ceil(round(ends, 3) / 60) * 60)
    return ()


def _way_to_model(trial: Trial, verdict: Verdict) -> WayPast:
    caller, model, rules = trial.request.caller, verdict.model, dict(trial.files.access)
    only = AllowList.of([model])
    match verdict.reason:
        case Reason.TEAM_SUSPENDED | Reason.USER_SUSPENDED:
            return _end_of_suspension(trial)
        case Reason.SESSION_STOPPED:
            return _new_session(trial)
        case Reason.KEY_DENIES:
            after = replace(trial, request=trial.request._replace(caller=caller._replace(key_allow=None)))
            return WayPast(Means.LASTING, (Step(f"Use an API key that allows model {quoted(model)}."),), after)
        case Reason.NO_POLICY:
            subject = Subject(caller.team, caller.user)
            rules[subject] = (*rules.get(subject, ()), ModelRule("", "", only, "", 0))
            text = f"Add a modelAccess rule that allows model {quoted(model)} to {caller}."
        case _:
            subject, rule = next(
                (subject, rule) for subject, own in rules.items() for rule in own if rule.id == verdict.denied_by
            )
            mended = rule._replace(allow=rule.allow and only, deny=None)
            rules[subject] = tuple(mended if each is rule else each for each in rules[subject])
            text = f"Let rule {rule.id} allow model {quoted(model)}, at {location(rule.file, rule.line)}."
    return WayPast(Means.LASTING, (Step(text),), trial.under(files=replace(trial.files, access=rules)))


def _new_session(trial: Trial) -> WayPast:
    caller = trial.request.caller
    request = trial.request._replace(caller=caller._replace(session=f"after {caller.session}"))
    return WayPast(Means.NEW_SESSION, (Step("Start a new session."),), replace(trial, request=request))


def _end_of_suspension(trial: Trial) -> WayPast:
    if override := trial.override_named(trial.admission.denied_by):
        step = Step(f"End the {override}:", _command("overrides remove", name=str(override.id)))
        return WayPast(Means.REMOVAL, (step,), trial.without(override))
    team = trial.snapshot.base_of(name := trial.request.caller.team)
    assert team
    step = Step(f"End the suspension of {Scope(name)}:", _command("teams set", "--no-suspended", name=name))
    stored = replace(trial.stored, teams={**trial.stored.teams, name: replace(team, suspended=False)})
    return WayPast(Means.REMOVAL, (step,), trial.under(stored=stored))


def _ways_past_cap(trial: Trial, verdict: CapVerdict) -> Iterator[WayPast]:
    """A provider that itself refuses would go on refusing under any cap."""
    reading = next(each for each in trial.readings if each.window == verdict.window)
    percent = min(100, int((reading.utilization or 0) * 100) + 10)
    if not reading.rejected and (reading.utilization or 0) < 1:
        caps, short = trial.stored.caps, verdict.window == "five_hour"
        caps = replace(caps, five_hour_pct=percent) if short else replace(caps, week_pct=percent)
        command = _command("caps set", "--five-hour" if short else "--week", str(percent))
        step = Step(f"Raise the cap on the {verdict.window} window, for every credential, to {percent}%:", command)
        yield WayPast(Means.OVERRIDE, (step,), trial.under(stored=replace(trial.stored, caps=caps)))


def _removal(trial: Trial, state: LimitState) -> Iterator[WayPast]:
    if override := trial.override_named(state.limit.source):
        command = _command("overrides remove", name=str(override.id))
        step = Step(f"Remove the override that sets the {named(state)}:", command)
        yield WayPast(Means.REMOVAL, (step,), trial.without(override))


def _override(trial: Trial, state: LimitState) -> Iterator[WayPast]:
    (scope, unit, window), value = state.counter, _enough(trial, state)
    until = state.resets_at or trial.wall + _RATE_OVERRIDE_HOURS * 3600
    newest = max((each.id for each in trial.stored.overrides), default=0)
    after = trial.with_overrides(*trial.stored.overrides, Override(scope, until, unit, window, value, newest + 1))
    if window is Window.MINUTE:
        # An override of a rate starts with a full bucket.
        after = after.with_figures({trial.claim_on(state.counter).key: Figures()})
        lasts = f"for {_RATE_OVERRIDE_HOURS} hours"
        flags = ["--tpm" if unit is Unit.TOKENS else "--rpm", str(value), "--until", f"{_RATE_OVERRIDE_HOURS}h"]
    else:
        lasts, end = "until it resets", f"{datetime.fromtimestamp(until, UTC):%Y-%m-%dT%H:%M:%SZ}"
        flags = ["--budget-usd", str(value // MILLION), "--period", window, "--until", end]
    command = _command("overrides add", *_scope_flags(scope), *flags)
    yield WayPast(Means.OVERRIDE, (Step(f"Raise the {named(state)}, {lasts}:", command),), after)


def _releases(trial: Trial, state: LimitState) -> Iterator[WayPast]:
    """Of what was never known to be spent: each kind that is enough by itself, or else both."""
    (scope, unit, window), figures = state.counter, state.figures
    if not (figures.forfeited or figures.estimated) or "" in (scope.team, scope.user) or not window.is_calendar:
        return
    # The command covers this month, and a week may have begun in the last.
    month_began = day_of(trial.wall, trial.snapshot.deployment.timezone).replace(day=1)
    if period_named(window, trial.claim_on(state.counter).key.period).first_day < month_began:
        figures = figures._replace(estimated=0)
    causes = {
        "forfeited": "by a sidecar that stopped reporting",
        "estimated": "for calls whose usage never arrived",
    }

    def releasing(*kinds: str) -> WayPast:
        now, tokens = state.figures, " tokens" * (unit is Unit.TOKENS)
        now = now._replace(forfeited=0) if "forfeited" in kinds else now
        now = now._replace(used=now.used - now.estimated, estimated=0) if "estimated" in kinds else now
        what = " and ".join(
            f"the {unit.show(getattr(figures, kind))}{tokens} {kind} {causes[kind]}" for kind in kinds
        )
        # That command takes the team without a flag.
        whose = _scope_flags(scope._replace(team=None), or_everyone=not scope.team)
        command = _command("usage adjust", *whose, *(f"--release-{kind}" for kind in kinds), name=scope.team)
        after = trial.with_figures({trial.claim_on(state.counter).key: now})
        return WayPast(Means.RELEASE, (Step(f"Release {what}, on the {named(state)}:", command),), after)

    kinds = [kind for kind in causes if getattr(figures, kind)]
    enough = [way for way in map(releasing, kinds) if way.after.admission_on(state.counter).allowed]
    yield from enough or ([releasing(*kinds)] if kinds else [])


def _lasting(trial: Trial, state: LimitState) -> Iterator[WayPast]:
    """Every limit on the counter that is too low, each where it is written."""
    caller, value, steps = trial.request.caller, _enough(trial, state), []
    too_low = [
        (measure, limit)
        for measure, candidates in candidates_for(trial.snapshot, caller).items()
        if counter_for(measure, caller) == state.counter
        for limit in in_force(candidates)
        if limit.blocks and limit.value < value
    ]
    if any(trial.override_named(limit.source) for _, limit in too_low):
        return
    for measure, limit in too_low:
        text = f"Raise the {state.counter.describe(limit.value)} to {measure.unit.show(value)} for good"
        if limit.source.startswith("policy:"):
            steps.append(Step(f"{text}, in rule {limit.source.removeprefix('policy:')} at {limit.location}."))
            trial = _with_rule_raised(trial, measure, limit, value)
            continue
        (field, flag), name, money = _FIELDS[measure], trial.request.caller.team, measure.unit is Unit.MICRO_USD
        team = trial.snapshot.base_of(name)
        assert team
        raised = {name: replace(team, **{field: value // MICRO_PER_MILLI if money else value})}  # type: ignore[arg-type]
        if limit.source == "database":
            command = _command("teams set", flag, str(value // MILLION if money else value), name=name)
            steps.append(Step(f"{text}, in the team's record:", command))
            trial = trial.under(stored=replace(trial.stored, teams={**trial.stored.teams, **raised}))
        else:
            steps.append(Step(f"{text}, under `teams` in the config file."))
            trial = trial.under(files=replace(trial.files, teams={**trial.files.teams, **raised}))
    yield WayPast(Means.LASTING, tuple(steps), trial)


def _with_rule_raised(trial: Trial, measure: Measure, limit: Limit, value: int) -> Trial:
    rules = dict(trial.files.limit_rules)
    for subject, candidates in trial.files.limit_rules.items():
        for at, each in enumerate(candidates):
            if each.limit.source == limit.source and each.measure == measure:
                raised = each._replace(limit=each.limit._replace(value=value))
                rules[subject] = (*candidates[:at], raised, *candidates[at + 1 :])
    return trial.under(files=replace(trial.files, limit_rules=rules))


def _enough(trial: Trial, state: LimitState) -> int:
    """A limit that leaves room for the call, and a quarter more. Money is in whole dollars."""
    claim, figures = trial.claim_on(state.counter), state.figures
    # The whole amount, of which a rate that is too low takes only a part.
    amount = trial.request.estimates[0].shares()[claim.share] or 1
    value = ceil(max(state.limit.value, figures.used + figures.forfeited + figures.held + amount) * 1.25)
    return ceil(value / MILLION) * MILLION if state.counter.unit is Unit.MICRO_USD else value


def _scope_flags(scope: Scope, or_everyone: bool = True) -> list[str]:
    given = [("--team", scope.team), ("--user", scope.user), ("--group", scope.group)]
    given += [("--tag", f"{name}={value}") for name, value in scope.tags]
    everyone = ["--everyone"] * (or_everyone and not any(name for _, name in given))
    given += [("--model", model) for model in scope.models]
    return everyone + [word for flag, name in given if name for word in (flag, name)]


def _command(command: str, *options: str, name: str | None = None) -> str:
    """A name that looks like an option goes last, after the mark that ends the options."""
    words = [*options, "--", name] if name and name.startswith("-") else [*filter(None, [name]), *options]
    return f"pdp admin {command} {shlex.join(words)}"
