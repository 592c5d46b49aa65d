import json
from functools import partial

from harness.sidecars import status
from pdp.cli.admin.values import subject
from pdp.v1 import admin_pb2 as pb
from tests.support.admin import at_once, audit, authorize, bind, binding_request, callers, token_of


def history(admin, project="default", **filters):
    return list(
        admin.ListRoleBindings(pb.ListRoleBindingsRequest(project=project, history=True, **filters)).bindings
    )


def archive(admin, archived=True, version=1, project="default"):
    request = pb.SetProjectArchivedRequest(id=project, archived=archived, expected_version=version)
    return admin.SetProjectArchived(request).project


def with_roles(start, database_url, roles):
    """The super-admin, then each subject with its role in `default`."""
    sidecar = start(database=database_url, **callers(*roles))
    for name, role in roles.items():
        bind(sidecar.admin, name, role)
    return sidecar.admin, *(sidecar.admin_as(token_of(name)) for name in roles)


def test_bindings_are_appended_and_the_newest_is_listed(start, database_url):
    admin = start(database=database_url).admin
    assert list(admin.ListProjects(pb.ListProjectsRequest()).projects) == [pb.Project(id="default", version=1)]
    assert history(admin) == []
    versions = [bind(admin, "user:kim", role, version) for version, role in enumerate(["viewer", "admin", None])]
    agent = bind(admin, "agent:kim", "viewer")
    assert [(each.version, each.role, each.revoked) for each in versions] == [
        (1, pb.ROLE_VIEWER, False),
        (2, pb.ROLE_ADMIN, False),
        (3, pb.ROLE_UNSPECIFIED, True),
    ]
    assert history(admin, subject=subject("user:kim")) == versions
    current = admin.ListRoleBindings(pb.ListRoleBindingsRequest(project="default")).bindings
    assert list(current) == [agent, versions[-1]]
    revocation = audit(admin)[1]
    assert (revocation.action, revocation.target) == ("role.revoke", "project:default")
    assert json.loads(revocation.before) == {"subject": "user:kim", "role": "admin", "version": 2}


def test_of_concurrent_writers_that_expect_one_version_exactly_one_wins(start, database_url):
    admins = [start(database=database_url).admin for _ in range(2)] * 4
    for version in range(3):
        results = at_once([partial(bind, admin, "user:kim", "viewer", version) for admin in admins])
        [winner] = [result for result in results if result != "ABORTED"]
        assert history(admins[0])[version:] == [winner]
    assert len(audit(admins[0])) == 3


def test_concurrent_writers_of_different_subjects_all_win(start, database_url):
    admins = [start(database=database_url).admin for _ in range(2)] * 3
    results = at_once([partial(bind, admin, f"user:{number}", "viewer") for number, admin in enumerate(admins)])
    assert history(admins[0]) == results


def test_concurrent_copies_of_one_request_make_one_binding(start, database_url):
    admins = [start(database=database_url).admin for _ in range(2)] * 3
    request = binding_request("user:kim", "viewer")
    results = at_once([partial(admin.AppendRoleBinding, request) for admin in admins])
    assert sorted(result.replayed for result in results) == [False] + [True] * 5
    assert [result.binding for result in results] == history(admins[0]) * 6


def test_a_replay_returns_the_original_and_other_content_conflicts(start, database_url):
    root, lee = with_roles(start, database_url, {"user:lee": "admin"})
    same = {"who": "user:kim", "role": "viewer", "version": 0, "mutation_id": "m-1"}
    original = bind(root, **same)
    bind(root, "user:kim", None, 1)
    replay = root.AppendRoleBinding(binding_request(**same))
    assert (replay.binding, replay.replayed) == (original, True)
    for other in ({"who": "agent:kim"}, {"who": "user:kit"}, {"role": "admin"}, {"role": None}, {"version": 2}):
        with status("ALREADY_EXISTS", "'m-1'"):
            bind(root, **same | other)
    with status("ALREADY_EXISTS", "'m-1'"):
        bind(lee, **same)
    assert len(history(root)) == len(audit(root)) == 3
    root.CreateProject(pb.CreateProjectRequest(id="other"))
    assert bind(root, **same, project="other").project == "other"


def test_an_actor_that_revoked_itself_can_replay_that_and_nothing_else(start, database_url):
    _, kim = with_roles(start, database_url, {"user:kim": "admin"})
    request = binding_request("user:kim", None, 1)
    assert [kim.AppendRoleBinding(request).replayed for _ in range(2)] == [False, True]
    with status("PERMISSION_DENIED", "subject_unbound"):
        bind(kim, "user:kim", "admin", 2)


def test_a_project_admin_cannot_make_or_change_an_owner_or_touch_another_project(start, database_url):
    root, kim, owner = with_roles(start, database_url, {"user:kim": "admin", "user:own": "owner"})
    root.CreateProject(pb.CreateProjectRequest(id="other"))
    before = audit(root)
    for change in [
        ("user:kim", "owner", 1),
        ("user:new", "owner"),
        ("user:own", "viewer", 1),
        ("user:own", None, 1),
    ]:
        with status("PERMISSION_DENIED", "project.manage", "permission_missing"):
            bind(kim, *change)
    with status("PERMISSION_DENIED", "project.manage"):
        archive(kim)
    for call in (partial(bind, kim, "user:kim", "viewer"), partial(history, kim), partial(archive, kim)):
        with status("PERMISSION_DENIED", "'other'", "subject_unbound"):
            call(project="other")
    assert audit(root) == before
    assert [project.id for project in kim.ListProjects(pb.ListProjectsRequest()).projects] == ["default"]
    assert bind(kim, "user:new", "admin").changed_by == subject("user:kim")
    assert bind(owner, "user:kim", "owner", 1).role == pb.ROLE_OWNER


def test_lesser_roles_and_agents_may_list_but_not_append(start, database_url):
    roles = {"user:v": "viewer", "user:o": "operator", "agent:a": "owner"}
    _, *others = with_roles(start, database_url, roles)
    for admin, reason in zip(others, ["permission_missing"] * 2 + ["requires_approval"], strict=True):
        assert len(history(admin)) == 3
        with status("PERMISSION_DENIED", reason):
            bind(admin, "user:new", "viewer")


def test_an_archived_project_is_read_only_except_to_a_super_admin(start, database_url):
    root, owner = with_roles(start, database_url, {"user:own": "owner"})
    with status("ABORTED", "version 1, not 2"):
        archive(owner, version=2)
    assert archive(owner) == archive(root, version=2) == pb.Project(id="default", archived=True, version=2)
    assert len(history(owner)) == 1
    for call in (partial(bind, owner, "user:new", "viewer"), partial(archive, owner, False, 2)):
        with status("PERMISSION_DENIED", "project_archived"):
            call()
    bind(root, "user:new", "viewer")
    assert archive(root, False, 2) == pb.Project(id="default", version=3)
    assert [entry.action for entry in audit(root)][:3] == ["project.unarchive", "role.grant", "project.archive"]


def test_a_project_is_created_once(start, database_url):
    admins = [start(database=database_url).admin for _ in range(2)] * 2
    results = at_once([partial(admin.CreateProject, pb.CreateProjectRequest(id="a")) for admin in admins])
    assert results.count("ALREADY_EXISTS") == 3 and len(audit(admins[0])) == 1


def test_malformed_input_is_refused_by_field_and_stores_nothing(start, database_url):
    sidecar = start(database=database_url)
    good = {"project": "default", "subject": subject("user:kim"), "role": pb.ROLE_VIEWER, "mutation_id": "m"}
    bad_ids = ["", "a b", "é", "a\n", "a\0", "a'--", "x" * 129]
    for change, words in [
        *(({"project": text}, "project must be") for text in bad_ids),
        *(({"mutation_id": text}, "mutation_id must be") for text in [*bad_ids, "x" * 65]),
        *(({"subject": {"type": kind, "id": "kim"}}, "subject.type") for kind in (0, 7)),
        *(({"subject": {"type": 1, "id": text}}, "subject.id") for text in ("", "kim ", "a\0", "x" * 256)),
        ({"subject": None}, "subject.type"),
        ({"role": 9}, "role must be"),
        ({"role": 0}, "never both or neither"),
        ({"revoke": True}, "never both or neither"),
        ({"expected_version": -1}, "expected_version"),
    ]:
        with status("INVALID_ARGUMENT", words):
            sidecar.admin.AppendRoleBinding(pb.AppendRoleBindingRequest(**good | change))
    for text in bad_ids:
        with status("INVALID_ARGUMENT", "id must be"):
            sidecar.admin.CreateProject(pb.CreateProjectRequest(id=text))
        for call in (archive, history):
            with status("INVALID_ARGUMENT", "must be"):
                call(sidecar.admin, project=text)
    for call in (archive, history, partial(bind, who="user:kim", role="viewer")):
        with status("NOT_FOUND", "'absent'"):
            call(sidecar.admin, project="absent")
    assert audit(sidecar.admin) == [] and authorize(sidecar, "user:kim", "run.read")[1] == "subject_unbound"
