"""The examples of docs/policies.md and docs/overrides.md do what those pages say."""

import re
import shlex
from pathlib import Path

import yaml

from pdp.core.access import Caller, allows
from tests.support.admin import admin_cli

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_examples(start):
    documents = [document for block in blocks("policies.md", "yaml") for document in yaml.safe_load_all(block)]
    [config] = [document for document in documents if "kind" not in document]
    sidecar = start([document for document in documents if document is not config], **config)
    snapshot = sidecar.app.state.holder.snapshot
    for team, user, usable in [
        ("new", "", ["haiku"]),
        ("search", "kim", ["haiku", "mistral-large"]),
        ("search", "lee", ["haiku"]),
    ]:
        models = ("haiku", "mistral-large", "opus")
        assert [model for model in models if allows(snapshot, Caller(team, user), model).allowed] == usable
    caps = [snapshot.team_limits(team).hard_cap for team in ("new", "search", "platform")]
    assert [cap and cap.value // 10**6 for cap in caps] == [100, 800, None]

    cli = admin_cli(sidecar)
    for command in blocks("overrides.md", "sh")[0].splitlines():
        cli(*shlex.split(command.removeprefix("pdp admin")))
    [left] = cli("overrides").splitlines()[1:]
    assert "launch week" in left
