from itertools import product
from threading import Event

import pytest

from harness.sidecars import status
from pdp.store import projects
from pdp.v1 import admin_pb2 as pb
from pdp.v1 import decision_pb2, project_pb2
from tests.support.admin import authorize, bind, sql

# Spelled out apart from the product's table, so that a change to either shows.
READS = {"project.read", "policy.read", "usage.read", "run.read"}
OPERATES = READS | {"model.invoke", "run.start", "run.stop", "secret.use", "tool.call:git.push-2:x_Y"}
MANAGES = OPERATES | {"policy.manage", "secret.manage", "worker.manage", "approval.decide"}
PERMITS = {"viewer": READS, "operator": OPERATES, "admin": MANAGES, "owner": MANAGES | {"project.manage"}}
TYPES = ["user", "api_app", "mcp_client", "agent", "system", "worker"]
QUESTION = decision_pb2.AllowsRequest(caller={"team": "ml"}, model="small")


def expected(kind, role, permission, archived):
    if role not in PERMITS:
        return "deny", "subject_unbound"
    if permission in READS:
        return "allow", "role_grant"
    if archived:
        return "deny", "project_archived"
    if permission not in PERMITS[role]:
        return "deny", "permission_missing"
    return ("require_approval", "agent_action_requires_approval") if kind == "agent" else ("allow", "role_grant")


def archive(sidecar):
    sidecar.admin.SetProjectArchived(pb.SetProjectArchivedRequest(id="default", archived=True, expected_version=1))


def test_every_role_permission_subject_type_and_project_state(start, database_url):
    sidecar = start(database=database_url)
    versions = {**dict.fromkeys(PERMITS, 1), "revoked": 2, "never": 0}
    for kind in TYPES:
        for role in PERMITS:
            bind(sidecar.admin, f"{kind}:{role}", role)
        bind(sidecar.admin, f"{kind}:revoked", "owner")
        bind(sidecar.admin, f"{kind}:revoked", None, 1)
    for archived in (False, True):
        if archived:
            archive(sidecar)
        for kind, role, permission in product(TYPES, versions, PERMITS["owner"]):
            answer = *expected(kind, role, permission, archived), (1 + archived, versions[role])
            assert authorize(sidecar, f"{kind}:{role}", permission) == answer, (kind, role, permission)


def test_a_role_is_one_subjects_in_one_project(start, database_url):
    sidecar = start(database=database_url)
    sidecar.admin.CreateProject(pb.CreateProjectRequest(id="other"))
    bind(sidecar.admin, "user:kim", "owner")
    ask = {"permission": "run.read", "fence": None}
    assert authorize(sidecar, "user:kim", project="", **ask) == ("deny", "project_scope_required", None)
    assert authorize(sidecar, "user:kim", project="Default", **ask) == ("deny", "project_not_found", None)
    for who, project in [("user:kim", "other"), ("worker:kim", "default"), ("user:Kim", "default")]:
        assert authorize(sidecar, who, project=project, **ask) == ("deny", "subject_unbound", (1, 0))
    assert authorize(sidecar, "system:bootstrap", **ask)[1] == "subject_unbound"


def test_a_fence_goes_stale_when_the_binding_or_the_project_moves(start, database_url):
    sidecar = start(database=database_url)

    def ask(fence):
        return authorize(sidecar, "user:kim", "run.read", fence=fence)

    assert ask((0, 0)) == ("deny", "fence_stale", (1, 0))
    bind(sidecar.admin, "user:kim", "viewer")
    bind(sidecar.admin, "user:lee", "viewer")
    assert ask((1, 1)) == ("allow", "role_grant", (1, 1))
    bind(sidecar.admin, "user:kim", "owner", 1)
    assert ask((1, 1)) == ("deny", "fence_stale", (1, 2))
    archive(sidecar)
    assert ask((1, 2)) == ("deny", "fence_stale", (2, 2))
    assert ask((2, 2))[0] == "allow"


def test_straight_after_a_revocation_on_one_sidecar_another_denies(start, database_url):
    one, other = (start(database=database_url, ttl=86_400) for _ in range(2))
    for version in range(0, 10, 2):
        bind(one.admin, "user:kim", "operator", version)
        assert authorize(other, "user:kim", "model.invoke")[0] == "allow"
        bind(one.admin, "user:kim", None, version + 1)
        assert authorize(other, "user:kim", "model.invoke") == ("deny", "subject_unbound", (1, version + 2))


def test_a_malformed_question_is_refused_by_field(start, database_url):
    sidecar = start(database=database_url)
    good = {"project": "default", "subject": {"type": 1, "id": "kim"}, "permission": "run.read"}
    permissions = ["", "Run.read", "run.*", "tool.call", "tool.call:", "tool.call:a b", "tool.call:" + "x" * 129]
    for field, value in [
        *(("permission", permission) for permission in permissions),
        *(("subject", who) for who in (None, {"id": "kim"}, {"type": 9, "id": "kim"}, {"type": 1, "id": "a\0"})),
        *(("project", project) for project in ("a b", "a\0", "x" * 129)),
    ]:
        with status("INVALID_ARGUMENT", field):
            sidecar.projects.Authorize(project_pb2.AuthorizeRequest(**good | {field: value}))
    assert authorize(sidecar, "user:kim", "tool.call:" + "x" * 128)[1] == "subject_unbound"


@pytest.mark.parametrize("role_and_revoked", ["'root', FALSE", "'OWNER', FALSE", "'owner', TRUE", "NULL, FALSE"])
def test_a_corrupt_binding_is_unavailable_and_never_an_allow(start, database_url, role_and_revoked):
    sidecar = start(database=database_url, ttl=86_400)
    bind(sidecar.admin, "user:kim", "owner")
    unchecked = "ALTER TABLE role_bindings DROP CONSTRAINT role_bindings_role, DROP CONSTRAINT role_bindings_state"
    sql(
        database_url,
        "PRAGMA ignore_check_constraints = ON" if database_url.startswith("sqlite") else unchecked,
        f"INSERT INTO role_bindings VALUES ('default', 'user', 'kim', 2, {role_and_revoked}, 'm', 'user:x',"
        " CURRENT_TIMESTAMP, CURRENT_TIMESTAMP)",
    )
    with status("UNAVAILABLE", "corrupt row in role_bindings"):
        authorize(sidecar, "user:kim", "run.read")
    assert sidecar.decisions.Allows(QUESTION).allowed


def test_a_corrupt_time_in_sqlite_is_unavailable(start, tmp_path):
    sidecar = start(database=(url := f"sqlite:///{tmp_path}/pdp.db"))
    sql(url, "INSERT INTO role_bindings VALUES ('default', 'user', 'kim', 1, 'viewer', 0, 'm', 'user:x', 'a', 'b')")
    with status("UNAVAILABLE", "corrupt row"):
        sidecar.admin.ListRoleBindings(pb.ListRoleBindingsRequest(project="default"))


def test_a_lost_table_is_unavailable_while_allows_answers(start, database_url):
    sidecar = start(database=database_url, ttl=86_400)
    bind(sidecar.admin, "user:kim", "owner")
    sql(database_url, "DROP TABLE role_bindings")
    with status("UNAVAILABLE", "the database is unavailable"):
        authorize(sidecar, "user:kim", "run.read")
    assert sidecar.decisions.Allows(QUESTION).allowed


def test_role_checks_that_wait_hold_up_no_decision(start, monkeypatch):
    sidecar, waiting, released = start(), Event(), Event()

    def standing(*_):
        waiting.set()
        assert released.wait(60)

    monkeypatch.setattr(projects, "standing", standing)
    question = project_pb2.AuthorizeRequest(project="a", subject={"type": 1, "id": "kim"}, permission="run.read")
    checks = [sidecar.projects.Authorize.future(question) for _ in range(64)]
    assert waiting.wait(30)
    try:
        assert sidecar.decisions.Allows(QUESTION, timeout=30).allowed
        assert not any(check.done() for check in checks)
    finally:
        released.set()
