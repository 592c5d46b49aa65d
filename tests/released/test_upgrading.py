"""docs/upgrading.md, as written, with real 0.1.0."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from harness.policies import budget, policy, save, usd
from harness.programs import ROOT
from harness.releases import released_python
from harness.sidecars import SidecarProcess, clean_environ, write_setup
from harness.waiting import eventually

CAP = policy("ml", budget(1, hard=True), team="ml")


def test_up_and_back_again_keeps_the_ledger(postgres_server, tmp_path):
    python, database = released_python("0.1.0"), postgres_server().create_database(migrated=False)
    back_up, migrate, go_back = map(
        dedent, re.findall(r"```sh\n(.*?)```", (ROOT / "docs/upgrading.md").read_text(), re.S)
    )
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, database.server.programs, os.environ["PATH"]]))
    urls = {"OWNER_URL": database.url("pdp_owner"), "RUNTIME_URL": database.url()}
    environ = clean_environ(PATH=path, OLD_PDP=str(python.with_name("pdp")), **urls)
    config = write_setup(tmp_path, [CAP], database=database.url("pdp_sidecar"), adminListen="off")

    def run(commands):
        subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=environ, check=True)

    def spend(sidecar, micro_usd):
        ticket = eventually(
            lambda: sidecar.client.admit(team="ml", user="kim", model="m", micro_usd=micro_usd).ticket
        )
        sidecar.client.settle(ticket=ticket, micro_usd=micro_usd, tokens=1)

    def life(*steps, **options):
        sidecar = SidecarProcess(config, **options)
        try:
            for step in steps:
                step(sidecar)
        finally:
            assert sidecar.stop() == 0

    run('$OLD_PDP db migrate --database "$OWNER_URL" --runtime-role pdp_runtime --sidecar-role pdp_sidecar')
    life(lambda old: spend(old, 1), lambda _: run(back_up + migrate), lambda old: spend(old, 20), python=python)
    save(tmp_path / "policies/new.yaml", policy("each", usd(1, per="user"), team="ml"))
    life(lambda new: spend(new, 300))
    (tmp_path / "policies/new.yaml").unlink()
    life(lambda old: spend(old, 600), lambda _: run(go_back), lambda old: spend(old, 79), python=python)
    assert database.sql("SELECT spent FROM usage_totals WHERE dimension = 'budget'") == [(1000,)]
    assert database.sql("SELECT max(version) FROM schema_migrations") == [(4,)]
