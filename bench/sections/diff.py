"""`pdp diff` against the sidecar's boot on the same policies, where thousands of rules bind one team."""

import json
import resource
import subprocess
import sys

from bench import require
from bench.report import compare
from bench.rounds import alternate
from bench.servers.sidecar import Sidecar
from harness.sidecars import clean_environ

RULES = 5000
_HEAD = """\
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {{name: {name}}}
spec:
  subject: {{{subject}}}
  rules:
"""
_RULE = "    - {{name: {name}, failurePolicy: FailOpen, modelAccess: {{allow: [{models}]}}}}\n"


def _policy(name, subject, models):
    return _HEAD.format(name=name, subject=subject) + _RULE.format(name="models", models=models)


def _all_the_teams_own(edited):
    """Each rule names a model of its own. The edit lets one more model through all of them."""
    more = ", new" if edited else ""
    return [_policy(f"p{number}", "team: t", f"shared, own-{number}{more}") for number in range(RULES)]


def _one_for_each_user(edited):
    """The edit lifts the team's list, so each user gains a different model."""
    users = [
        _policy(f"p{number}", f"team: t, user: u{number}", f"shared, own-{number}") for number in range(RULES - 1)
    ]
    return [*users, _policy("team", "team: t", '"*"' if edited else "shared")]


class _Booted(Sidecar):
    def __init__(self, lab, documents):
        super().__init__(lab, policies=len(documents), files=1)
        self.save("policies/000000.yaml", "---\n".join(documents))

    def check_answers(self):
        require(self.ask("t", "shared")[0] and not self.ask("t", "own-0")[0], "pdp gave a wrong answer for team t")


def measure(lab):
    for name, documents, changes in (
        ("all the team's own", _all_the_teams_own, 1),
        ("one for each user", _one_for_each_user, RULES),
    ):
        sides = [lab.folder / f"diff-{changes}-{side}.yaml" for side in ("old", "new")]
        for edited, file in enumerate(sides):
            file.write_text("---\n".join(documents(edited)))
        contenders = {
            "diff": lambda _, sides=sides, changes=changes: _diff_seconds(lab, sides, changes),
            "boot": lambda _, documents=documents: _boot_seconds(lab, documents(edited=False)),
        }
        seconds = alternate(contenders, lab.effort(3, 1))
        title = f"`pdp diff` on {RULES:,} rules for one team, {name}: CPU time"
        yield compare(title, "s", seconds["diff"], "boot", seconds["boot"], ("≤", 3))


def _boot_seconds(lab, documents):
    with _Booted(lab, documents) as sidecar:
        return sidecar.cpu_seconds()


def _diff_seconds(lab, sides, changes):
    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = ["taskset", "-c", str(lab.server_core), sys.executable, "-m", "pdp", "diff", *sides, "--json"]
    before = spent()
    found = json.loads(subprocess.check_output(command, env=clean_environ()))["access"]
    require(len(found) == changes, f"pdp diff found {len(found)} changes, not {changes}")
    return spent() - before
