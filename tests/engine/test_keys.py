"""API keys as gateways use them."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from harness.policies import allow, policy, usd
from harness.sidecars import status
from harness.waiting import eventually
from pdp.core.keys import BadKey, new_secret
from pdp.engine.me import me, me_line
from pdp.engine.methods import awaited
from pdp.live import keys as live_keys
from pdp.store import keyring
from pdp.v1 import decision_pb2 as pb
from pdp.v1.decision_pb2_grpc import DecisionServiceStub
from tests.support.admin import sql
from tests.support.keys import listed_keys, make_key, revoke_key

POLICIES = [
    policy("web", allow("small", "large"), usd(100), usd(5, "Day", per="user"), team="web"),
    policy("contractors", allow("small"), group="contractors"),
]
GROUPS = {"contractors": {}}
HOUR = 3600


def reason(sidecar, key, model="small"):
    return sidecar.client.allows(key=key, model=model).reason


def counting(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def test_a_key_stands_for_its_caller_in_every_method(start, tmp_path):
    sidecar = start(POLICIES, groups=GROUPS, decisionLog=str(tmp_path / "log"))
    key, _ = make_key(sidecar, team="web", user="kim", groups=["contractors"])
    client = sidecar.client

    assert (reason(sidecar, key), reason(sidecar, key, "large")) == ("policy_allows", "policy_denies")
    assert client.filter_models(key=key, models=["small", "large"]) == ["small"]
    admission = client.admit(key=key, model="small", tokens=1, micro_usd=1)
    client.settle(ticket=admission.ticket, tokens=1, micro_usd=2_000_000)
    [own] = [limit for limit in client.standing(key=key).limits if limit.scope.user]
    assert (own.scope.user, own.used) == ("kim", 2_000_000)

    sidecar.stop()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert {(line["team"], line["user"]) for line in lines[:4]} == {("web", "kim")}
    assert not any(key[16:].encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_key_may_narrow_the_models(start):
    sidecar = start(POLICIES, groups=GROUPS)
    key, _ = make_key(sidecar, team="web", models=["lar*"])
    assert (reason(sidecar, key), reason(sidecar, key, "large")) == ("key_denies", "policy_allows")


def test_only_a_key_that_acts_for_users_lets_its_holder_name_one(start):
    sidecar = start(POLICIES, groups=GROUPS)
    plain, _ = make_key(sidecar, team="web", user="kim")
    front_end, _ = make_key(sidecar, team="web", user="chat", acts_for_users=True)

    def users(key, user):
        return {limit.scope.user for limit in sidecar.client.standing(key=key, user=user).limits} - {""}

    assert [users(plain, "lee"), users(front_end, "lee"), users(front_end, "")] == [{"kim"}, {"lee"}, {"chat"}]
    with status("INVALID_ARGUMENT", "leave those out"):
        sidecar.decisions.Allows(pb.AllowsRequest(caller={"key": plain, "team": "ml"}, model="small"))
    with status("INVALID_ARGUMENT", "leave those out"):
        sidecar.decisions.Allows(pb.AllowsRequest(caller={"key": plain, "key_allow": {}}, model="small"))


def test_a_bad_key_is_a_denial_that_says_which(start, clock):
    sidecar = start(POLICIES, groups=GROUPS, clock=clock)
    (expired, _), (revoked, id) = make_key(sidecar, team="web", until="1h"), make_key(sidecar, team="web")
    assert reason(sidecar, expired) == "policy_allows"
    revoke_key(sidecar, id)
    clock.advance(HOUR)

    for key, label, words in [
        (expired, "key_expired", "expired on 2026-12-25 13:00 UTC"),
        (revoked, "key_revoked", f"({id}) was revoked"),
        (revoked[:-1] + "g", "key_unknown", "52 letters and digits"),
        (new_secret(1), "key_unknown", "not one that the gateway knows"),
    ]:
        # The user of a bad key counts for nothing.
        admission = sidecar.client.admit(key=key, user="kim", model="small", tokens=1, micro_usd=1)
        assert (admission.allowed, admission.reason, admission.http_status) == (False, label, 401)
        assert words in admission.message
        assert reason(sidecar, key) == label
        assert sidecar.client.filter_models(key=key, models=["small"]) == []
        assert not sidecar.client.standing(key=key).limits


def test_each_question_of_a_batch_has_its_own_key(start):
    sidecar = start(POLICIES, groups=GROUPS)
    key, _ = make_key(sidecar, team="web")
    callers = {"key": key}, {"key": "wrong", "user": "kim"}, {"key": key, "team": "ml"}, {"team": "web"}
    questions = [*({"allows": {"caller": caller, "model": "small"}} for caller in callers), {"usage_cap": {}}]

    batch = sidecar.decisions.Decide(pb.DecideRequest(questions=questions)).answers
    streamed = sidecar.decisions.DecideStream(pb.DecideStreamRequest(question=each) for each in questions)

    assert list(batch) == [each.answer for each in streamed]
    assert [each.allows.allowed for each in batch] == [True, False, False, True, False]
    assert batch[1].allows.reason == pb.REASON_KEY_UNKNOWN
    assert "leave those out" in batch[2].error.message
    assert batch[4].HasField("usage_cap")


def test_of_several_credentials_the_good_one_counts(start):
    sidecar = start(POLICIES, groups=GROUPS)
    (kim, id), (again, _), (lee, _), (old, old_id) = (
        make_key(sidecar, team="web", user=user) for user in ("kim", "kim", "lee", "ana")
    )
    revoke_key(sidecar, old_id)
    caller_for = sidecar.app.engine.keys.caller_for

    assert caller_for(["sk-left-over", old, kim, again], "lee") == pb.Caller(team="web", user="kim", key_id=id)
    for credentials, words in [
        ([], "has none"),
        (["sk-left-over"], "not one that"),
        (["sk-left-over", new_secret(1), old], "was revoked"),
        ([kim, lee], "different callers"),
    ]:
        with pytest.raises(BadKey, match=words):
            caller_for(credentials)


def test_a_fleet_shares_its_keys(start, postgres, postgres_server):
    config = {"groups": GROUPS, "database": postgres.url(), "ttl": HOUR}
    first = start(POLICIES, **config)
    config |= {"database": postgres.url("pdp_sidecar"), "adminListen": "off", "localListen": "127.0.0.1:0"}
    second = start(POLICIES, **config)
    local = DecisionServiceStub(second.local_channel)

    def asking(key):
        return {"caller": {"key": key}, "model": "small"}

    def in_json(key):
        url = f"http://{second.local_address}/pdp.v1.DecisionService/Allows"
        request = Request(url, json.dumps(asking(key)).encode(), {"content-type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
            return json.load(response)["allowed"]

    def streamed(stub, key):
        [answer] = stub.DecideStream(iter([pb.DecideStreamRequest(question={"allows": asking(key)})]))
        return answer.answer.allows.allowed

    # A new key works at once, however it first arrives.
    for works in (
        lambda key: second.client.allows(key=key, model="small"),
        lambda key: second.client.admit(key=key, model="small", tokens=1, micro_usd=1),
        lambda key: second.client.standing(key=key).limits,
        lambda key: awaited(second.app.engine.keys.caller_for([key])).team,
        lambda key: streamed(second.decisions, key),
        lambda key: streamed(local, key),
        in_json,
    ):
        key, id = make_key(first, team="web", user="kim")
        assert works(key)

    second.app.state.keys.save_uses()
    assert all(each.HasField("last_used_at") for each in listed_keys(first.admin))
    with postgres.server.stopped():
        second.app.refresh()
        assert [reason(each, key) for each in (first, second)] == ["policy_allows"] * 2
        late = start(POLICIES, **config).client.admit(key=key, model="small", tokens=1, micro_usd=1)
        assert (late.reason, late.http_status) == ("database_unavailable", 503)

    revoke_key(first, id)
    assert second.app.refresh() <= HOUR / 2
    assert [reason(each, key) for each in (first, second)] == ["key_revoked"] * 2


def test_wrong_keys_cause_at_most_one_read_in_a_pause(start, clock, monkeypatch):
    sidecar = start(POLICIES, groups=GROUPS, clock=clock, ttl=HOUR)
    key, _ = make_key(sidecar, team="web")
    reads, caller_for = counting(monkeypatch, keyring, "read"), sidecar.app.engine.keys.caller_for

    for mistyped in (key[:20] + "0" * 36, key[:-1], "sk-other", new_secret(2**47)):
        assert reason(sidecar, mistyped) == "key_unknown"
    assert not reads

    made_up = new_secret(int(clock.time() * 1000) + 5)
    assert reason(sidecar, made_up) == "key_unknown"
    waiting = [caller_for([made_up]) for _ in range(4)]
    assert {reason(sidecar, made_up) for _ in range(50)} == {"key_unknown"}
    assert (reason(sidecar, key), len(reads)) == ("policy_allows", 1)

    clock.advance(live_keys.PAUSE_SECONDS)
    sidecar.app.state.keys.reading.wake()
    assert all(isinstance(each.exception(30), BadKey) for each in waiting)
    assert len(reads) == 2


def test_a_refresh_reads_only_what_changed(start, database_url, monkeypatch):
    monkeypatch.setattr(keyring, "_BATCH", 2)
    first, second = (start(POLICIES, groups=GROUPS, database=database_url, ttl=HOUR) for _ in range(2))
    ids = [make_key(first, team="web")[1] for _ in range(5)]
    rows = counting(monkeypatch, keyring, "key_of")

    def rows_read():
        rows.clear()
        second.app.refresh()
        return len(rows)

    assert [rows_read(), rows_read()] == [5, 0]
    revoke_key(first, ids[0])
    assert rows_read() == 1


def test_a_key_that_a_restore_took_away_stops(start, postgres):
    sidecar = start(POLICIES, groups=GROUPS, database=postgres.url(), ttl=HOUR)
    lost, id = make_key(sidecar, team="web")
    sql(postgres.url(), f"DELETE FROM api_keys WHERE id = '{id}'")
    kept, _ = make_key(sidecar, team="web")
    assert (reason(sidecar, lost), reason(sidecar, kept)) == ("key_unknown", "policy_allows")


def test_a_corrupt_key_is_refused_and_holds_up_no_other(start, database_url):
    first = start(POLICIES, groups=GROUPS, database=database_url)
    (bad, id), (good, _) = make_key(first, team="web"), make_key(first, team="web")
    sql(database_url, f"UPDATE api_keys SET group_names = '7' WHERE id = '{id}'")

    second = start(POLICIES, groups=GROUPS, database=database_url, ttl=HOUR)
    assert (reason(second, bad), reason(second, good)) == ("key_unknown", "policy_allows")
    assert id in second.client.status().database.error

    sql(database_url, "UPDATE api_keys SET group_names = '[]'")
    second.app.refresh()
    assert (reason(second, bad), second.client.status().database.error) == ("policy_allows", "")


def test_a_use_is_saved_by_itself(start):
    sidecar = start(POLICIES, groups=GROUPS, ttl=0.1)
    key, id = make_key(sidecar, team="web")
    reason(sidecar, key)
    database = f"sqlite:///{sidecar.folder}/state/pdp.db"
    assert eventually(lambda: sql(database, "SELECT id FROM key_uses")) == [(id,)]


def test_a_caller_sees_what_is_left_and_nobody_elses_spend(start, clock):
    sidecar = start([*POLICIES, policy("all", usd(1000, per="all"), everyone=True)], groups=GROUPS, clock=clock)

    def spend(micro_usd, **caller):
        admission = sidecar.client.admit(model="small", tokens=1, micro_usd=1, **caller)
        sidecar.client.settle(ticket=admission.ticket, tokens=1, micro_usd=micro_usd)

    spend(1_259_000, team="web", user="kim")
    spend(3_000_000, team="web", user="lee")
    spend(77_000_000, team="ml")
    caller = pb.Caller(team="web", user="kim", groups=["contractors"])

    found = me(sidecar.app.engine, caller, ["small", "other"])

    assert {(each["limit"], each["used"], each["left"], each["resets_at"]) for each in found["limits"]} == {
        (5, 1.259, 3.741, "2026-12-26T00:00:00Z"),
        (100, None, 95.741, "2027-01-01T00:00:00Z"),
        (None, None, 918.741, "2027-01-01T00:00:00Z"),
    }
    assert "1,000" not in json.dumps(found)
    assert (found["blocked"], found["models"]) == (False, ["small"])
    assert me_line(found) == "$3.74 left today, $95.74 left this month"

    spend(4_000_000, team="web", user="kim")
    assert me_line(me(sidecar.app.engine, caller)).startswith("Blocked: The daily budget of $5.00")
