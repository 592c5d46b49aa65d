"""Asking for more, and answering."""

import json
import re
from functools import partial
from html import unescape

import pytest

from harness.identity import claims
from harness.policies import policy, save, usd
from harness.sidecars import status
from harness.waiting import eventually
from pdp.v1 import admin_pb2, keys_pb2, meter_pb2
from pdp.v1 import self_service_pb2 as pb
from tests.support.admin import admin_cli, at_once, audit, token_of
from tests.support.console import words
from tests.support.sign_in import ANA, LEE, MONTHLY, POLICIES, approve, ask, send
from tests.support.webhooks import Receiver

DAILY = MONTHLY.replace("month", "day")


def overrides(office):
    listed = office.admin.ListOverrides(admin_pb2.ListOverridesRequest()).overrides
    return [(each.value // 10**6, each.until.ToJsonString()) for each in listed]


def test_an_approval_lifts_the_block_until_the_period_ends_and_the_audit_names_both(office, clock):
    ana, lee = office.api_of("ana"), office.api_of("lee")
    call = partial(office.admit, team="web", user=ANA)
    assert call(20_000_000).allowed and not call().allowed
    assert approve(lee, ask(ana, 5, DAILY)).limit_micro_usd == 25_000_000
    assert call(5_000_000).allowed and not call().allowed
    approve(lee, ask(ana, 9, DAILY), 2)
    assert overrides(office) == [(27, "2026-12-26T00:00:00Z"), (25, "2026-12-26T00:00:00Z")]
    told = [(entry.actor.id, entry.action) for entry in audit(office.admin, oldest_first=True)]
    assert told[:3] == [(ANA, "request.make"), (LEE, "override.add"), (LEE, "request.approve")]
    unanswered = ask(ana, 1, DAILY)
    clock.advance(12 * 3600 + 1)
    assert overrides(office) == []
    with status("ABORTED", "is lapsed already"):
        approve(office.admin, unanswered)


def test_a_lead_adds_only_so_much_to_one_person_in_a_month(open_office, clock):
    office = open_office(env={"PDP_TTL": "30"})  # A variable has the config read twice.
    ana, lee, root = map(office.api_of, ("ana", "lee", "root"))
    approve(lee, ask(ana, 150, DAILY))
    approve(root, ask(ana, 500))
    number = ask(ana, 51)
    with status("PERMISSION_DENIED", "leads may add $200.00 to one person in a month, and have added $150.00"):
        approve(lee, number)
    assert approve(lee, number, 50).limit_micro_usd == 600_000_000
    approve(lee, ask(office.api_of("bo"), 200, MONTHLY.replace("ana", "bo")))
    clock.advance(7 * 86_400)
    assert approve(office.api_of("lee"), ask(office.api_of("ana"), 200)).limit_micro_usd == 250_000_000


def test_what_is_not_a_persons_own_goes_to_an_admin_and_tells_nothing_of_others(open_office):
    office = open_office(policies=[*POLICIES, policy("all", usd(7777, per="all"), everyone=True)])
    ana, lee = office.api_of("ana"), office.api_of("lee")
    for limit, raised in (("team=web&period=month", 1001), ("period=month", 7778)):
        number = ask(ana, 1, limit)
        with status("PERMISSION_DENIED", "others share this budget"):
            approve(lee, number)
        assert "777" not in str(lee.GetRequest(pb.GetRequestRequest(id=number)).limit_micro_usd)
        assert approve(office.api_of("root"), number).limit_micro_usd == raised * 10**6


def test_a_lead_cannot_stretch_or_undo_an_admins_override(office):
    scope, kind = {"team": "web", "user": ANA}, {"unit": meter_pb2.UNIT_MICRO_USD, "window": meter_pb2.WINDOW_MONTH}
    office.admin.AddOverride(admin_pb2.AddOverrideRequest(scope=scope, value=10**10, until="1h", **kind))
    with status("PERMISSION_DENIED", "override 1 sets this budget"):
        approve(office.api_of("lee"), ask(office.api_of("ana"), 1))


def test_nobody_approves_their_own_request_by_sign_in_or_by_token(open_office):
    slot = {"subject": "user:Lee@corp.example", "env": "LEE", "superAdmin": True}
    office = open_office(adminTokens=[slot], env={"LEE": token_of("lee")})
    number = ask(lee := office.api_of("lee"), 1, MONTHLY.replace("ana", "lee"))
    for api in (lee, office.admin_as(token_of("lee"))):
        with status("PERMISSION_DENIED", "nobody approves their own request"):
            approve(api, number)
    assert lee.AnswerRequest(pb.AnswerRequestRequest(id=number)).request.state == pb.REQUEST_STATE_WITHDRAWN


def test_a_person_asks_only_about_budgets_that_bind_them_and_once_at_a_time(office):
    ana, elsewhere = office.api_of("ana"), MONTHLY.replace("web", "skunkworks")
    for limit in (MONTHLY.replace("ana", "bo"), elsewhere, "period=month", ""):
        with status("NOT_FOUND", "not a budget that blocks your calls"):
            ask(ana, 1, limit)
    office.admin.CreateKeys(keys_pb2.CreateKeysRequest(keys=[{"team": "skunkworks", "user": ANA}]))
    number = ask(ana, 1, elsewhere)
    with status("ALREADY_EXISTS", f"request {number} for this budget is still open"):
        ask(ana, 2, elsewhere)
    with status("NOT_FOUND"):
        approve(office.api_of("lee"), number)
    for _ in range(19):
        ana.AnswerRequest(pb.AnswerRequestRequest(id=ask(ana, 1)))
    with status("RESOURCE_EXHAUSTED", "20 times in a day"):
        ask(ana, 1)


def test_a_budget_on_a_tag_is_asked_about_by_the_refusals_link(open_office, provider):
    rules = policy("repos", usd(3, per="tag:repo"), everyone=True)
    office = open_office(policies=[*POLICIES, rules], tags={"repo": {"client": True}})
    call = partial(office.admit, 2_000_000, team="web", user=ANA, client_tags={"repo": "a&b shop"})
    assert call().allowed
    link, browser = call().message.split()[-1].removeprefix(provider.console_url), office.browser_of("ana")
    [limit] = re.findall('value="([^"]*)" checked', browser.get(f"{link}.").text)
    assert send(browser, link, limit=unescape(limit), amount="1", reason="Why").status_code == 303
    approve(office.admin, 1)
    assert call().allowed and not call().allowed


def test_nobody_asks_for_a_raise_that_their_name_could_not_get(office, provider):
    provider.change(ana=claims(ANA, "WEB"))
    with status("INVALID_ARGUMENT", "spells a name unlike the rules"):
        ask(office.api_of("ana"), 1)


ACROSS_TEAMS = "user=ana%40corp.example&period=month"
WITH_A_GROUP = [
    policy("all", usd(20, per="user", default=True), everyone=True),
    policy("power", usd(5000, per="user"), group="power"),
]


@pytest.mark.parametrize(("group", "dollars"), [("/power", 5001), ("/power/interns", 21), ("Power", 21)])
def test_an_approval_adds_to_the_budget_that_the_person_really_has(open_office, provider, group, dollars):
    provider.change(ana=claims(ANA, "web", group))
    office = open_office(policies=WITH_A_GROUP, groups={"power": {}})
    answer = approve(office.api_of("lee"), ask(office.api_of("ana"), 1, ACROSS_TEAMS))
    assert answer.limit_micro_usd == dollars * 10**6


def test_a_team_in_another_case_is_not_granted_its_groups_budget(open_office, provider):
    provider.change(ana=claims(ANA, "WEB"))
    office = open_office(policies=WITH_A_GROUP, groups={"power": {"teams": ["web"]}})
    with status("INVALID_ARGUMENT", "spells a name unlike the rules"):
        ask(office.api_of("ana"), 1, ACROSS_TEAMS)


def test_an_approval_never_lowers_the_budget_of_a_key(open_office):
    office = open_office(policies=WITH_A_GROUP, groups={"power": {}})
    office.admin.CreateKeys(keys_pb2.CreateKeysRequest(keys=[{"team": "web", "user": ANA, "groups": ["power"]}]))
    answer = approve(office.api_of("lee"), ask(office.api_of("ana"), 50, ACROSS_TEAMS))
    assert answer.limit_micro_usd == 5050 * 10**6


def test_approving_never_adds_a_cap_that_the_policies_have_dropped(office, clock):
    number, before = ask(office.api_of("ana"), 1), office.app.state.holder.snapshot
    save(office.folder / "policies/p.yaml", policy("web", usd(1000), team="web"))
    eventually(
        lambda: clock.advance(1) or office.app.look_at_files() or office.app.state.holder.snapshot is not before
    )
    with status("PERMISSION_DENIED", "no longer blocks"):
        approve(office.admin, number)


def test_approvals_at_once_on_two_servers_make_one_override_and_keep_to_the_allowance(open_office, database_url):
    offices = [open_office(database=database_url) for _ in range(2)]
    token = offices[0].provider.token(offices[0], "lee")
    ana, leads = offices[0].api_of("ana"), [office.admin_as(token) for office in offices]
    number = ask(ana, 10)
    results = at_once([partial(approve, lead, number) for lead in leads * 2])
    assert results.count("ABORTED") == 3 and overrides(offices[0]) == [(60, "2027-01-01T00:00:00Z")]
    results = at_once(
        [partial(approve, lead, ask(ana, 100, limit)) for lead, limit in zip(leads, (MONTHLY, DAILY), strict=True)]
    )
    assert results.count("PERMISSION_DENIED") == 1 and len(overrides(offices[0])) == 2
    shared = [ask(api, 1, "team=web&period=month") for api in (ana, offices[1].api_of("bo"))]
    at_once([partial(approve, office.admin, number) for office, number in zip(offices, shared, strict=True)])
    assert overrides(offices[0])[0][0] == 1002


def test_only_the_teams_receivers_are_told_with_a_link(open_office, provider):
    with Receiver() as ours, Receiver() as theirs:
        entries = [{"urlEnv": "OURS", "format": "slack", "teams": ["web"]}]
        entries += [{"urlEnv": "THEIRS", "format": "json", "teams": ["skunkworks"]}]
        office = open_office(alerts=entries, env={"OURS": ours.url, "THEIRS": theirs.url})
        ask(office.api_of("ana"), 30, reason="<!channel> now")
        ask(office.api_of("zed"), 1, "team=skunkworks&user=zed%40corp.example&period=month")
        eventually(lambda: ours.taken and theirs.taken)
        [text], [event] = [post.json["text"] for post in ours.taken], [post.json for post in theirs.taken]
    assert "asks for $30.00 more on the monthly budget" in text and "<!channel>" not in text
    assert text.endswith(f"{provider.console_url}/request?id=1")
    assert (event["type"], event["data"]["id"]) == ("request.made", 2)


def test_the_command_lists_approves_and_declines(office):
    ana, run = office.api_of("ana"), admin_cli(office)
    assert "No request is open." in run("requests")
    ask(ana, 30), ask(ana, 4, DAILY, "[red]Evals")
    assert "[red]Evals" in run("requests")
    assert "to $62.50" in run("requests", "approve", "1", "--usd", "$12.50")
    assert run("requests", "decline", "2", "--comment", "Use the small model") == "Declined request 2.\n"
    assert "request 2 is declined already, by system:bootstrap" in run("requests", "approve", "2", fails=1)
    assert len(json.loads(run("requests", "--all", "--json"))) == 2
    assert "Use the small model" in words(office.browser_of("ana").get("/request?id=2"))


@pytest.mark.parametrize(
    ("field", "typed", "told"), [("amount", "lots", "Give an amount"), ("reason", " ", "Give a reason")]
)
def test_a_refused_form_keeps_what_was_typed_and_says_why_beside_the_field(office, field, typed, told):
    fields = {"limit": MONTHLY, "amount": "$1,200", "reason": "A release"} | {field: typed}
    response = send(office.browser_of("ana"), "/ask", **fields)
    assert response.status_code == 400 and f'<small id="{field}-note" class="fault">{told}' in response.text
    assert f'value="{fields["amount"]}"' in response.text and f'value="{fields["reason"].strip()}"' in response.text
    assert 'period=month" checked' in response.text


def test_an_admin_reviews_adds_and_removes_an_override(office):
    root, typed = office.browser_of("root"), {"kind": "day", "team": "web", "user": ANA, "value": "$1,200"}
    refused = send(root, "/overrides/add", **typed, until="1/2/2027")
    assert "could mean two days" in words(refused) and 'value="$1,200"' in refused.text
    review = words(send(root, "/overrides/add", **typed, until="5 Jan"))
    assert f"Daily budget for {ANA} in web: $1,200.00, until Tuesday 5 Jan 2027, 00:00." in review
    assert overrides(office) == []
    assert "replaces the daily budget of $20.00" in words(
        send(root, "/overrides/add", **typed, until="5 Jan", step="add")
    )
    assert "$1,200.00" in words(root.get("/overrides/remove?id=1"))
    assert overrides(office) == [(1200, "2027-01-05T00:00:00Z")]
    send(root, "/overrides/remove?id=1")
    assert overrides(office) == [] and {entry.actor.id for entry in audit(office.admin)} == {"root@corp.example"}


def test_an_admin_raises_the_budget_of_one_value_of_a_tag(open_office):
    office = open_office(policies=[policy("repos", usd(5, per="tag:repo"), everyone=True)], tags={"repo": {}})
    root, typed = office.browser_of("root"), {"kind": "month", "value": "9", "until": "2 hours", "step": "add"}
    assert "did you mean repo?" in words(send(root, "/overrides/add", **typed, tags="rep=shop"))
    assert "replaces the monthly budget of $5.00" in words(send(root, "/overrides/add", **typed, tags="repo=shop"))
    admitted = [office.admit(7 * 10**6, team="web", tags={"repo": repo}).allowed for repo in ("shop", "blog")]
    assert admitted == [True, False]
