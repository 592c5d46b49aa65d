"""Edits of the policy files, good and bad."""

import time

from drill.files import MOUNTED
from drill.fleet import PATIENCE_SECONDS
from pdp.v1 import decision_pb2 as pb

_SPOILINGS = [
    ('"failurePolicy"', '"failurPolicy"'),
    ('"GovernancePolicy"', '"Policy"'),
    ('"spec": {', '"spec": {{'),
    ('"rules": [', '"rules": [{"name": "route", "failurePolicy": "FailOpen", "routing": {}}, '),
]


def good_edit(drill, random):
    files = drill.fleet.files
    for _ in range(random.randint(1, 3)):
        if random.random() < 0.3:
            files.add_or_delete_extra()
        else:
            files.rename_into_place(random.choice(MOUNTED))
        drill.files_are_whole()
        time.sleep(random.uniform(0, 1))


def configmap_swap(drill, random):
    files = drill.fleet.files
    for _ in range(random.randint(1, 3)):
        files.mount(files.draft(*MOUNTED))
        drill.files_are_whole()
        # Around the time that a sidecar takes to notice, so that the next swap may meet it reading.
        time.sleep(random.uniform(0.2, 1))


def broken_edit(drill, random):
    """Every file changes and one is bad, so none of the changes may be served."""
    files, victim, spoiling = drill.fleet.files, random.choice(MOUNTED), random.choice(_SPOILINGS)
    with files.broken:
        files.mount(
            files.draft(*MOUNTED), lambda name, text: text.replace(*spoiling, 1) if name == victim else text
        )
        _await_refusal(drill, victim)
        files.mount(files.draft(*MOUNTED))
        drill.files_are_whole()


def truncated_edit(drill, random):
    """A writer stalls with the file empty, or inside a document that whole ones may precede."""
    files, victim = drill.fleet.files, random.choice(MOUNTED)
    with files.broken:
        stream, text = files.overwrite(victim)
        with stream:
            cut = random.choice([0, *(at for at in range(len(text)) if text.startswith(b'"spec"', at))])
            stream.write(text[:cut])
            _await_refusal(drill, victim)
            stream.write(text[cut:])
        drill.files_are_whole()


def _await_refusal(drill, file):
    def reports(member):
        with drill.evidence.calling(member, "Status"):
            return file in member.decisions.Status(pb.StatusRequest(), timeout=PATIENCE_SECONDS).files.error

    drill.expect(f"Status to name the bad file {file}", lambda: all(map(reports, drill.fleet.live())))
