"""The policy folder that the sidecars share, laid out as Kubernetes mounts a ConfigMap."""

import json
import os
import shutil
from itertools import count
from threading import Lock

from drill.oracle import ALIASES, MODELS, TEAMS, Generation
from harness.policies import allow, budget, policy, rate

MOUNTED = ("access.yaml", "limits.yaml", "users.json")
# A plain file beside the mounted ones, which comes and goes.
EXTRA = "extra.yaml"
_CAPS = "caps.yaml"
_ENTRIES = (*MODELS, *ALIASES, "llama-*", "m*")


def repoint(link, target):
    """Make or replace a symbolic link in one step."""
    draft = link.with_name(f".{link.name}.link")
    draft.symlink_to(target)
    os.replace(draft, link)


class PolicyFolder:
    def __init__(self, path, random, caps):
        """`caps` are policies that never change."""
        self.path = path
        # Held while the files are broken, when a sidecar would rightly refuse to start.
        self.broken = Lock()
        self._random = random
        self._stamps = count(1)
        self._mount = None
        self._documents = {_CAPS: caps}
        path.mkdir()
        self.mount(self.draft(*MOUNTED))
        for name in self._documents:
            (path / name).symlink_to(f"..data/{name}")

    def draft(self, *names):
        """New documents for these files. A stamp in each rule's name shows where an answer came from."""
        return {name: self._policies(name, next(self._stamps)) for name in names}

    def generation(self):
        return Generation(document for documents in self._documents.values() for document in documents)

    def mount(self, changed, spoil=lambda name, text: text):
        """As the kubelet does: write a new folder, swap one link, and delete the old folder."""
        self._documents |= changed
        old, self._mount = self._mount, self.path / f"..{next(self._stamps)}"
        self._mount.mkdir()
        for name in (*MOUNTED, _CAPS):
            (self._mount / name).write_text(spoil(name, self.text(name)))
        repoint(self.path / "..data", self._mount.name)
        if old:
            shutil.rmtree(old)

    def rename_into_place(self, name):
        self._documents |= self.draft(name)
        folder = self.path if name == EXTRA else self._mount
        (folder / ".draft").write_text(self.text(name))
        os.replace(folder / ".draft", folder / name)

    def add_or_delete_extra(self):
        if self._documents.pop(EXTRA, None):
            (self.path / EXTRA).unlink()
        else:
            self.rename_into_place(EXTRA)

    def overwrite(self, name):
        """Empties the file, as a shell's > does. Gives it open, and the text that belongs in it."""
        self._documents |= self.draft(name)
        return (self._mount / name).open("wb", buffering=0), self.text(name).encode()

    def text(self, name):
        """One document a line, so that a cut anywhere inside a line is a syntax error."""
        lines = map(json.dumps, self._documents[name])
        if name.endswith(".json"):
            return "[" + ",\n".join(lines) + "]\n"
        return "".join(f"--- {line}\n" for line in lines)

    def _policies(self, name, stamp):
        random = self._random

        def stamped(title, *rules, **subject):
            return policy(title, *({**rule, "name": f"v{stamp}-{at}"} for at, rule in enumerate(rules)), **subject)

        def some_models():
            return allow(*random.sample(_ENTRIES, random.randint(2, 5)))

        def some_limits():
            numbers = [random.randint(1, 999) for _ in range(4)]
            others = [rate(rpm=numbers[0]), budget(numbers[1]), budget(numbers[2], hard=True)]
            return rate(tpm=numbers[3]), *random.sample(others, random.randint(0, 3))

        team, *others = random.sample(TEAMS, len(TEAMS))
        match name:
            case "access.yaml":
                return [stamped(f"access-{team}", some_models(), team=team) for team in others]
            case "limits.yaml":
                return [stamped(f"limits-{team}", *some_limits(), team=team) for team in others]
            case "users.json":
                within = stamped("kim-within", some_models(), team=team, user="kim")
                return [stamped("kim", some_models(), user="kim"), within]
        return [stamped("extra", some_models(), *some_limits(), team=team)]
