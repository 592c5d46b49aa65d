"""Signing in and out against a real OpenID provider, and what is refused."""

import ssl
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from markupsafe import escape

from harness.identity import SIGN_IN_ENV, OpenIdProvider, claims
from harness.postgres import Postgres
from harness.sidecars import status
from pdp.console.web import FORMS, PAGES
from pdp.core.errors import Invalid
from pdp.v1 import self_service_pb2 as pb
from pdp.v1.fleet_pb2 import GetIdentityRequest
from pdp.v1.keys_pb2 import ListKeysRequest
from tests.support.admin import audit
from tests.support.certificates import Authority
from tests.support.console import SECRET, reader, words
from tests.support.sign_in import ANA, MONTHLY, PEOPLE, Office, hidden_fields, send
from tests.support.webhooks import Receiver


def test_a_link_opens_after_the_sign_in_and_the_cookies_are_private_and_expire(office, provider):
    browser = office.browser_of()
    invitation = browser.get(f"/ask?{MONTHLY}")
    start = "/sign-in?" + urlencode({"next": f"/ask?{MONTHLY}"})
    assert invitation.status_code == 401 and f'href="{provider.console_url}{start}"' in invitation.text
    sent = dict(parse_qsl(urlsplit(browser.get(start).location).query))
    assert (sent["code_challenge_method"], sent["scope"]) == ("S256", "openid email profile groups")
    back = browser.get(office.way_back(browser, "ana", start))
    assert back.location == f"{provider.console_url}/ask?{MONTHLY}"
    assert "Max-Age=43200; HttpOnly; Path=/; SameSite=Lax" in back.headers.getlist("Set-Cookie")[-1]
    assert browser.get("/").location == "/me" and f"{ANA} in web" in words(browser.get("/me"))


def test_behind_tls_no_other_host_and_no_plain_request_gets_a_cookie(open_office):
    cookie = open_office(consoleUrl="https://llm.example").browser_of().get("/sign-in").headers["Set-Cookie"]
    assert cookie.startswith("__Host-") and "; Secure;" in cookie


def test_nothing_opens_without_a_sign_in_and_the_secret_opens_nothing(office):
    browser = office.browser_of()
    for path in PAGES | FORMS:
        assert browser.get(f"{path}?secret={SECRET}").status_code == 401, path
        assert browser.post(path, data={"secret": SECRET}).status_code == 401, path


def test_without_sign_in_nothing_can_be_changed_even_with_a_super_admins_token(company):
    browser = reader(company)
    for path in FORMS:
        assert browser.post(f"{path}?id=1").status_code == 405, path
    assert "This console has no sign-in" in words(browser.get(f"/ask?{MONTHLY}"))


def test_after_a_restart_the_new_secret_opens_the_old_link(company):
    response = reader(company, unlocked=False).post("/fleet?secret=the-old-one", data={"secret": SECRET})
    assert (response.status_code, response.location) == (303, "/fleet")


def test_a_post_from_another_site_is_refused(office):
    browser, others = office.browser_of("root"), hidden_fields(office.browser_of("ana").get("/sign-out"))
    for path in FORMS:
        for proof in ({}, {"proof": "é"}, others):
            response = browser.post(
                path, data={"name": "forged", **proof}, headers={"Origin": "https://evil.example"}
            )
            assert response.status_code == 403 and "came from another site" in words(response), path
    assert audit(office.admin) == [] and browser.get("/me").status_code == 200


def test_a_replayed_sign_in_is_refused(office, provider):
    browser, other = office.browser_of(), office.browser_of()
    back = office.way_back(browser, "ana")
    other.get("/sign-in")
    assert "was not started in this browser" in words(other.get(back))
    attempt = browser.get_cookie(f"pdp_{urlsplit(provider.console_url).port}_attempt")
    assert browser.get(back).status_code == 303
    assert browser.get(back).status_code == 403
    other.set_cookie(attempt.key, attempt.value)
    assert "invalid_grant" in words(other.get(back)) and other.get("/me").status_code == 401


def test_one_attempt_signs_in_once_even_with_a_new_code(office, provider):
    started = office.admin.StartSignIn(pb.StartSignInRequest())

    def finish():
        back = dict(parse_qsl(urlsplit(provider.visit(started.address, "ana")).query))
        office.admin.FinishSignIn(
            pb.FinishSignInRequest(attempt=started.attempt, code=back["code"], state=back["state"])
        )

    finish()
    with status("INVALID_ARGUMENT", "used already"):
        finish()


@pytest.mark.parametrize(
    "page", ["https://evil.example", "//evil.example", "/\\evil.example", "@evil.example", "/\n/x"]
)
def test_a_redirect_to_another_site_is_refused(office, page):
    response = office.browser_of().get("/sign-in", query_string={"next": page})
    assert (response.status_code, response.location) == (403, None) and "evil" not in response.text


def test_a_sign_in_expires_whatever_the_browser_keeps(office, clock):
    browser = office.browser_of("ana")
    proof = hidden_fields(browser.get("/keys/new"))
    clock.advance(12 * 3600 - 1)
    assert browser.get("/me").status_code == 200
    clock.advance(2)
    response = browser.post("/keys/new", data=proof | {"name": "late"})
    assert response.status_code == 401 and "Your sign-in has ended Nothing was changed" in words(response)
    assert not office.admin.ListKeys(ListKeysRequest(ended=True)).keys


@pytest.mark.parametrize(("site", "is_kept"), [("same-origin", True), ("cross-site", False)])
def test_a_form_that_comes_after_its_sign_in_is_there_again_after_the_next(office, clock, site, is_kept):
    browser, name = office.browser_of("ana"), "Zoë's laptop"
    proof = hidden_fields(browser.get("/keys/new"))
    clock.advance(12 * 3600 + 1)
    browser.post("/keys/new", data=proof | {"name": name}, headers={"sec-fetch-site": site})

    back = browser.get(office.way_back(browser, "ana", "/sign-in?next=/keys/new"))

    assert back.location.endswith("/keys/new") and "laptop" not in browser.get("/ask").text
    assert (f'value="{escape(name)}"' in browser.get("/keys/new").text) == is_kept
    assert "Zoë" not in browser.get("/keys/new").text
    assert not office.admin.ListKeys(ListKeysRequest(ended=True)).keys


def test_signing_out_ends_the_token_itself(office):
    api, browser, other = office.api_of("ana"), office.browser_of("ana"), office.api_of("bo")
    assert "You have signed out" in words(send(browser, "/sign-out"))
    assert browser.get("/me").status_code == 401
    with status("UNAUTHENTICATED", "your sign-in has ended"):
        api.GetIdentity(GetIdentityRequest())
    assert other.GetIdentity(GetIdentityRequest()).person.team == "web"


@pytest.mark.parametrize(
    ("said", "told"),
    [
        (claims(ANA, "web", email_verified=False), "has not verified the address"),
        (claims(ANA, "web", email_verified="false"), "has not verified the address"),
        (claims(None, "web"), "gave no single email claim"),
        (claims(ANA, {"name": "web"}), "team claim must be a string"),
    ],
)
def test_claims_that_name_nobody_for_sure_are_refused(office, provider, said, told):
    provider.change(ana=said)
    browser = office.browser_of()
    assert told in words(browser.get(office.way_back(browser, "ana")))
    assert browser.get("/me").status_code == 401


def test_a_newer_sign_in_takes_a_role_from_the_older_ones(office, provider):
    older = office.api_of("root")
    assert older.GetIdentity(GetIdentityRequest()).super_admin
    provider.change(root=claims("root@corp.example", "ops"))
    office.api_of("root")
    assert not older.GetIdentity(GetIdentityRequest()).super_admin


def test_with_the_provider_down_the_page_says_so_and_people_stay_signed_in(tmp_path, clock):
    with OpenIdProvider(tmp_path, PEOPLE, claims_in_id_token=True) as provider:
        office = Office(tmp_path, provider, clock)
        try:
            browser = office.browser_of("ana")
            with provider.stopped():
                response = office.browser_of().get("/sign-in")
                assert response.status_code == 503 and "The identity provider is not answering" in words(response)
                assert f"{ANA} in web" in words(browser.get("/me"))
            office.browser_of("bo")
        finally:
            office.stop()


def test_with_the_database_down_every_page_says_so_and_nothing_typed_is_lost(open_office):
    with Postgres() as postgres:
        office = open_office(database=postgres.create_database().url())
        browser = office.browser_of("ana")
        typed = hidden_fields(browser.get("/ask")) | {"limit": MONTHLY, "amount": "$5", "reason": 'a "big" <job>'}
        with postgres.stopped():
            for response in (*map(browser.get, PAGES | FORMS), failed := browser.post("/ask", data=typed)):
                assert response.status_code == 503 and "The database is not answering" in words(response)
        office.app.refresh()
        assert hidden_fields(failed) == typed
        assert browser.post("/ask", data=typed).location == "/request?id=1"
        office.stop()


@pytest.mark.parametrize("has_bundle", [False, True])
def test_the_providers_certificate_is_checked(start, provider, tmp_path, monkeypatch, has_bundle):
    ours, other = Authority(tmp_path), Authority(tmp_path, "other")
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", other.ca if has_bundle else "")
    with Receiver(listening=False) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*ours.issue("login").values())
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.listen()
        for trust, is_trusted in (({}, False), ({"caFile": other.ca}, False), ({"caFile": ours.ca}, True)):
            config = provider.config(issuer=f"https://127.0.0.1:{server.server_port}", **trust)
            # The server's answer is empty, which is no JSON.
            with status("UNAVAILABLE", "Expecting value" if is_trusted else "CERTIFICATE_VERIFY_FAILED"):
                start(env=SIGN_IN_ENV, **config).admin.StartSignIn(pb.StartSignInRequest())


def test_a_wrong_client_secret_is_named_and_not_shown(open_office):
    office = open_office(env={"PDP_SIGN_IN_SECRET": "wrong-never-shown"})
    browser = office.browser_of()
    response = browser.get(office.way_back(browser, "ana"))
    assert "invalid_client" in words(response) and "never-shown" not in response.text


def test_a_config_that_cannot_work_stops_the_start(start, provider):
    config = provider.config()
    for changed, env, told in (
        (config, {}, "PDP_SIGN_IN_SECRET must hold"),
        ({"signIn": config["signIn"]}, SIGN_IN_ENV, "signIn needs consoleUrl"),
        (config | {"consoleUrl": "http://llm.example"}, SIGN_IN_ENV, "must start with https://"),
        (config | {"consoleUrl": "https://llm.example/console"}, SIGN_IN_ENV, "must have no path"),
        (provider.config(issuer="http://login.example"), SIGN_IN_ENV, "must start with https://"),
    ):
        with pytest.raises(Invalid, match=told):
            start(env=env, **changed)
