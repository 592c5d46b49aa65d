from base64 import urlsafe_b64encode

from harness.sidecars import status
from pdp.cli.admin.values import subject
from pdp.v1 import admin_pb2 as pb
from tests.support.admin import apply, audit, bind, callers, overrides, sql, token_of

LISTINGS = [
    ("ListTeams", pb.ListTeamsRequest, {}, "teams", 5),
    ("ListProjects", pb.ListProjectsRequest, {}, "projects", 6),
    ("ListServingRevisions", pb.ListServingRevisionsRequest, {}, "revisions", 5),
    ("ListRoleBindings", pb.ListRoleBindingsRequest, {"project": "default"}, "bindings", 5),
    ("ListRoleBindings", pb.ListRoleBindingsRequest, {"project": "default", "history": True}, "bindings", 10),
    ("ListUsage", pb.ListUsageRequest, {}, "teams", 5),
    ("ListAudit", pb.ListAuditRequest, {}, "entries", 30),
]


def test_pages_of_any_size_add_up_to_the_whole_listing(start, database_url):
    admin = start(database=database_url).admin
    for number, name in enumerate(["b", "A", "é", "a b", "研究"], start=1):
        admin.PutTeam(pb.PutTeamRequest(team=pb.Team(name=name)))
        admin.CreateProject(pb.CreateProjectRequest(id=f"p{number}"))
        apply(admin, overrides(max_batch_size=number))
        bind(admin, f"user:{name}", "viewer")
        bind(admin, f"user:{name}", None, version=1)
        admin.AdjustUsage(pb.AdjustUsageRequest(team=name, micro_usd=1))
    for method, kind, filters, field, count in LISTINGS:
        whole = list(getattr(getattr(admin, method)(kind(**filters)), field))
        assert len(whole) == count
        for size in (1, 4, count):
            pages = [getattr(admin, method)(kind(page={"size": size}, **filters))]
            while token := pages[-1].next_page_token:
                pages.append(getattr(admin, method)(kind(page={"size": size, "token": token}, **filters)))
            assert [item for page in pages for item in getattr(page, field)] == whole
            assert len(pages) == -(-count // size)


def test_a_page_is_100_by_default_and_a_write_between_pages_repeats_nothing(start, database_url):
    admin = start(database=database_url).admin
    rows = ", ".join(f"('t{number:03}', TRUE, TRUE, FALSE, 1)" for number in range(101))
    sql(database_url, f"INSERT INTO teams (name, quota_blocks, budget_blocks, suspended, version) VALUES {rows}")
    first = admin.ListTeams(pb.ListTeamsRequest())
    admin.PutTeam(pb.PutTeamRequest(team=pb.Team(name="a")))
    second = admin.ListTeams(pb.ListTeamsRequest(page={"token": first.next_page_token}))
    assert (len(first.teams), [team.name for team in second.teams]) == (100, ["t100"])


def test_a_bad_page_is_refused(start, database_url):
    admin = start(database=database_url).admin
    positions = ["7", "[]", "[null]", "[1.5]", f"[{2**70}]", r'["\u0000"]', r'["\ud800"]', "[" * 9999]
    tokens = ["garbage", "é", *(urlsafe_b64encode(position.encode()).decode() for position in positions)]
    for method, kind, filters, _, _ in LISTINGS:
        for page in [{"size": -1}, {"size": 1001}, *({"token": token} for token in tokens)]:
            with status("INVALID_ARGUMENT", f"page.{next(iter(page))}"):
                getattr(admin, method)(kind(page=page, **filters))


def test_the_audit_is_newest_first_and_filters_by_actor_target_and_time(start, database_url):
    sidecar = start(database=database_url, **callers("user:kim"))
    admin = sidecar.admin
    bind(admin, "user:kim", "admin")
    bind(sidecar.admin_as(token_of("user:kim")), "user:lee", "viewer")
    admin.PutTeam(pb.PutTeamRequest(team=pb.Team(name="ml")))
    team, lee, kim = audit(admin)
    assert audit(admin, actor=subject("user:kim")) == [lee]
    assert audit(admin, actor=subject("agent:kim")) == []
    assert audit(admin, target="project:default") == [lee, kim]
    assert audit(admin, since=lee.at) == [team, lee]
    assert audit(admin, since=lee.at, target="project:default") == [lee]
    for field, value in (("actor", {}), ("target", "a\0"), ("since", {"seconds": 10**13})):
        with status("INVALID_ARGUMENT", field):
            audit(admin, **{field: value})
