"""docs/policies.md as slow, plain code that imports nothing from the product.

A world is plain data: `documents` as in a file, `teams` and `groups` as in the config, `aliases`, and `overrides`
oldest first. A counter is (team, user, group, the models it covers, unit, window).
"""

WINDOWS = {"CalendarDay": "day", "CalendarWeek": "week", "CalendarMonth": "month"}
# Every caller is in one session. This stands in the place of the group in that session's counters.
OF_SESSION = "(session)"


class Naive:
    def __init__(self, world, every_model):
        self.world, self.every_model = world, every_model

    def resolved(self, model):
        return self.world["aliases"].get(model, model)

    def covered(self, entries):
        return frozenset(
            model
            for model in self.every_model
            for entry in entries or ["*"]
            if (model.startswith(entry[:-1]) if entry.endswith("*") else model == self.resolved(entry))
        )

    def is_member(self, caller, group):
        listed = self.world["groups"][group]
        return caller["user"] in listed["users"] or caller["team"] in listed["teams"] or group in caller["groups"]

    def is_about(self, subject, caller):
        if "group" in subject:
            return self.is_member(caller, subject["group"])
        return all(caller[kind] == subject[kind] for kind in ("team", "user") if kind in subject)

    def rules(self, caller):
        for document in self.world["documents"]:
            if self.is_about(subject := document["spec"]["subject"], caller):
                yield from ((subject, rule) for rule in document["spec"]["rules"])

    def allows(self, caller, model, ungoverned):
        if any(self.is_about(each["scope"], caller) for each in self.world["overrides"] if "value" not in each):
            return False
        rules = [rule for _, rule in self.rules(caller) if "modelAccess" in rule]
        if any("allow" in rule["modelAccess"] and not rule.get("default") for rule in rules):
            rules = [rule for rule in rules if not rule.get("default")]
        allows, denies = (
            [
                self.resolved(model) in self.covered(rule["modelAccess"][key])
                for rule in rules
                if key in rule["modelAccess"]
            ]
            for key in ("allow", "deny")
        )
        return not any(denies) and (all(allows) if allows else ungoverned)

    def limits(self, caller):
        """For each counter that limits the caller: the value that is metered, whether it blocks, and the least."""
        said = {}
        for counter, *limit in self._said(caller):
            said.setdefault(counter, []).append(limit)
        found = {}
        for counter, limits in said.items():
            kinds = [kind for kind, _, _ in limits]
            if "override" in kinds:
                limits = [limit for limit in limits if limit[0] == "override"][-1:]
            elif "team" in kinds:
                limits = [limit for limit in limits if limit[0] != "base"]
            others = [(kind, blocks) for kind, _, blocks in limits if kind != "default"]
            kept = [
                (value, blocks)
                for kind, value, blocks in limits
                if kind != "unlimited"
                and not (kind == "default" and any(k == "unlimited" or b or not blocks for k, b in others))
            ]
            if kept:
                hard = [value for value, blocks in kept if blocks]
                found[counter] = min(hard or [value for value, _ in kept]), bool(hard), min(kept)[0]
        # Callers with no user are counted team by team, under the team's limits and the wider ones.
        for counter in [each for each in found if each[:2] == (None, "") and caller["team"]]:
            both = [found.pop(counter), *filter(None, [found.get(own := (caller["team"], *counter[1:]))])]
            value, blocks, _ = min(both, key=lambda limit: (not limit[1], limit[0]))
            found[own] = value, blocks, min(least for _, _, least in both)
        return found

    def is_in_scope(self, counter, caller, model):
        team, user, group, models, _, _ = counter
        whose = team in (None, caller["team"]) and user in (None, caller["user"])
        return (
            whose
            and (group in ("", OF_SESSION) or self.is_member(caller, group))
            and self.resolved(model) in models
        )

    def _said(self, caller):
        team, user, everything = caller["team"], caller["user"], self.covered(None)
        for subject, rule in self.rules(caller):
            per, group = rule.get("per"), subject.get("group", "")
            if "modelAccess" in rule or (
                group and per == "team" and team not in self.world["groups"][group]["teams"]
            ):
                continue
            if per == "session":
                whose = team, user, OF_SESSION
            elif "team" in subject:
                whose = team, user if "user" in subject or per == "user" else None, ""
            elif "user" in subject or per == "user":
                whose = None, user, ""
            else:
                whose = (team, None, "") if per == "team" else (None, None, group)
            for unit, window, value, blocks in _amounts(rule):
                kind = "team" if "team" in subject else "rule"
                kind = "unlimited" if value is None else "default" if rule.get("default") else kind
                yield (*whose, self.covered(rule.get("models")), unit, window), kind, value, blocks
        base = self.world["teams"].get(team, {})
        for field, scale, unit, window, blocks in (
            ("rpm", 1, "requests", "minute", True),
            ("tokens_per_day", 1, "tokens", "day", base.get("quota_blocks")),
            ("budget_milli_usd", 1000, "micro_usd", "month", base.get("budget_blocks")),
        ):
            if base.get(field):
                yield (team, None, "", everything, unit, window), "base", base[field] * scale, blocks
        for each in self.world["overrides"]:
            if "value" in each and self.is_about(scope := each["scope"], caller):
                whose = scope.get("team"), scope.get("user"), scope.get("group", "")
                yield (*whose, self.covered(each["models"]), *each["measure"]), "override", each["value"], True


def _amounts(rule):
    match rule:
        case {"budget": {"unlimited": True}}:
            return [("micro_usd", window, None, False) for window in WINDOWS.values()]
        case {"budget": budget}:
            return [("micro_usd", WINDOWS[budget["period"]], budget["limitUSD"] * 10**6, budget["hardCap"])]
        case {"rate": rate}:
            fields = ("rpm", "requests"), ("tpm", "tokens")
            return [
                (unit, "minute", rate.get(key), True) for key, unit in fields if key in rate or "unlimited" in rate
            ]
        case {"tokenQuota": quota}:
            return [("tokens", WINDOWS[quota["period"]], quota["limitTokens"], True)]
    return [("requests", "in_flight", rule["concurrency"]["max"], True)]
