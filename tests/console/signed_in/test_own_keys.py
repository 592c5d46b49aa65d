"""Keys that people make for themselves."""

import re

import pytest

from harness.identity import claims
from harness.policies import allow, deny, policy, rate, usd
from harness.sidecars import status
from pdp.core.signing_in import SignInRules
from pdp.v1 import decision_pb2
from pdp.v1 import keys_pb2 as pb
from pdp.v1.self_service_pb2 import DescribeSelfRequest
from tests.support.admin import audit
from tests.support.console import words
from tests.support.sign_in import ANA, LEE, POLICIES, own_key, send

DAY = 86_400


def reason(office, key):
    return decision_pb2.Reason.Name(office.admit(key=key.key).reason).removeprefix("REASON_").lower()


def test_a_key_is_shown_once_with_the_lines_to_paste_and_counts_on_my_page(open_office):
    office = open_office(gatewayUrl="https://gateway.example/")
    browser = office.browser_of("ana")
    shown = words(send(browser, "/keys/new", name="laptop"))
    [key] = set(re.findall(r"pdp_\w+", shown))
    for line in (
        f"ANTHROPIC_BASE_URL=https://gateway.example export ANTHROPIC_AUTH_TOKEN={key}",
        'base_url = "https://gateway.example/v1"',
        f"GOOGLE_GEMINI_BASE_URL=https://gateway.example export GEMINI_API_KEY={key}",
    ):
        assert line in shown
    assert office.admit(7_505_000, key=key).allowed
    assert office.admit(3_000_000, team="web", user=LEE).allowed
    page = browser.get("/me")
    assert "Left today $12.49" in words(page) and "Left this month $42.49" in words(page)
    assert "Spent this month $7.51" in words(page) and "laptop" in words(page) and key not in page.text
    assert [(entry.actor.id, entry.action) for entry in audit(office.admin)] == [(ANA, "key.create")]


def test_a_key_ends_30_days_after_the_last_sign_in_and_a_revoked_one_stays_revoked(office, clock):
    api = office.api_of("ana")
    clock.advance(3600)
    kept, lost = own_key(api), own_key(api)
    api.RevokeKeys(pb.RevokeKeysRequest(id=lost.details.id))
    clock.advance(30 * DAY - 3601)
    assert reason(office, kept) == "policy_allows"
    clock.advance(2)
    assert reason(office, kept) == "key_expired"
    office.api_of("ana")
    assert (reason(office, kept), reason(office, lost)) == ("policy_allows", "key_revoked")


def test_each_sign_in_rewrites_team_groups_and_tags_but_not_an_admins_key(open_office, provider):
    office = open_office(
        policies=[*POLICIES, policy("temps", deny("small"), group="temps")],
        groups={"temps": {}},
        tags={"centre": {"claim": "org.centre"}},
    )
    key = own_key(office.api_of("ana"))
    office.admin.CreateKeys(pb.CreateKeysRequest(keys=[{"team": "web", "user": ANA}]))
    provider.change(ana=claims(ANA, "skunkworks", "temps", org={"centre": 4711}))
    listed = office.api_of("ana").ListKeys(pb.ListKeysRequest()).keys
    assert [(each.team, each.groups, each.tags) for each in listed] == [
        ("skunkworks", ["temps"], {"centre": "4711"}),
        ("web", [], {}),
    ]
    assert reason(office, key) == "policy_denies" and audit(office.admin)[0].action == "key.renew"


def test_moving_to_a_team_with_no_policy_ends_the_keys(office, provider):
    key = own_key(office.api_of("ana"))
    provider.change(ana=claims(ANA, "unheard-of"))
    office.api_of("ana")
    assert reason(office, key) == "key_expired"


@pytest.mark.parametrize(
    ("rules", "said", "refusal"),
    [
        (policy("p", rate(rpm=9), team="web"), {}, ""),
        (policy("p", allow("small"), user=ANA), {}, ""),
        (policy("p", deny("large"), group="temps"), {"groups": ["temps"]}, ""),
        (policy("p", usd(9, per="user"), everyone=True), {}, ""),
        (policy("p", usd(9, per="user", hard=False), allow("small"), everyone=True), {}, "no policy covers you"),
        (policy("p", usd(9, per="user", models=["large"]), everyone=True), {}, "no policy covers you"),
        (policy("p", allow("small"), team="other"), {}, f"ask {LEE} or someone in group platform"),
        (policy("p", usd(9), team="other"), {"team": ["unknown", "other"]}, ""),
        (policy("p", usd(9), team="other"), {"team": ["web", "other"]}, "names two teams"),
        (policy("p", usd(9), team="web"), {"_claim_names": {"groups": "src1"}}, "leaves out your groups"),
    ],
)
def test_only_someone_whom_a_rule_or_a_cap_binds_can_make_a_key(open_office, rules, said, refusal):
    snapshot = open_office(policies=[rules], groups={"temps": {}}).app.state.holder.snapshot
    reading = SignInRules("email", "team", "groups", ["platform"], [])
    found = reading.key_refusal(reading.person(claims(ANA, "web") | {"groups": []} | said, snapshot), snapshot)
    assert refusal in found and bool(found) == bool(refusal)


def test_anyone_else_is_told_whom_to_ask(office):
    api, told = office.api_of("fay"), "ask someone in group platform"
    assert told in api.DescribeSelf(DescribeSelfRequest()).key_refusal
    with status("PERMISSION_DENIED", told):
        own_key(api)
    assert told in words(office.browser_of("fay").get("/keys/new"))


def test_one_person_has_at_most_20_keys(office):
    api = office.api_of("ana")
    for _ in range(20):
        own_key(api)
    response = send(office.browser_of("ana"), "/keys/new", name="one more")
    assert "revoke one first" in words(response) and 'value="one more"' in response.text


@pytest.mark.parametrize("held", [0, 1])
def test_a_leaver_whose_keys_are_revoked_is_signed_out_too(office, held):
    api = office.api_of("ana")
    made = [own_key(api).details.id for _ in range(held)]
    assert [key.id for key in office.admin.RevokeKeys(pb.RevokeKeysRequest(user=ANA)).keys] == made
    with status("UNAUTHENTICATED"):
        own_key(api)


def test_a_persons_page_in_a_team_has_the_budget_of_a_group_that_their_calls_reveal(open_office):
    policies = [policy("all", usd(30, per="user"), everyone=True), policy("g", usd(3, per="user"), group="agency")]
    office = open_office(policies=policies, groups={"agency": {}})
    assert office.admit(3 * 10**6, team="web", user="con", groups=["agency"]).allowed
    page = words(office.browser_of("root").get("/person?team=web&user=con"))
    assert "Left of the budget $0.00" in page and "$27.00" not in page
