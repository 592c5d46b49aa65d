"""Admit, Settle, Extend and Standing with prices, several models and limits of many scopes."""

import pytest

from harness.policies import allow, concurrency, deny, policy, quota, rate, usd
from harness.sidecars import status
from harness.waiting import eventually
from pdp.v1 import meter_pb2 as pb
from tests.support.admin import sql

MODELS = {
    "small": {"price": {"input": 1, "output": 5, "cacheRead": 0.1, "cacheWrite": 1.25}},
    "large": {"price": {"input": 5, "output": 25}, "aliases": ["opus"]},
    "gratis": {"price": {"input": 0, "output": 0}},
}
KIM = {"team": "research", "user": "kim"}


@pytest.fixture
def under(start, clock):
    return lambda *rules, **config: start(
        [policy("p", *rules, team="research")], clock=clock, models=MODELS, **config
    )


def admit(sidecar, model="small", caller=KIM, **fields):
    return sidecar.meter.Admit(pb.AdmitRequest(caller=caller, model=model, **fields))


def settle(sidecar, admission, **fields):
    return sidecar.meter.Settle(pb.SettleRequest(ticket=admission.ticket, **fields)).micro_usd


def standing(sidecar, model="", **fields):
    return sidecar.meter.Standing(pb.StandingRequest(caller=KIM, model=model, **fields))


def records(sidecar, columns):
    assert sidecar.app.state.meter.flush()
    return sql(f"sqlite:///{sidecar.folder}/state/pdp.db", f"SELECT {columns} FROM usage_records ORDER BY 1")


def test_a_refusal_says_which_limit_what_is_left_when_it_resets_and_whom_to_ask(under):
    sidecar = under(usd(900), usd(50, per="user", contact="#llm-help"), timezone="Europe/Berlin")
    settle(sidecar, admit(sidecar), used={"micro_usd": 49_878_766})
    refusal = admit(sidecar, estimate={"micro_usd": 400_000})
    assert refusal.message == (
        "The monthly budget of $50.00 for user 'kim' in team 'research' has $0.12 left, and this request may cost "
        "$0.40. It resets on 1 January, 00:00 CET. Ask #llm-help."
    )
    [limit] = refusal.limits
    assert (limit.used, limit.remaining, limit.source, limit.scope.user) == (
        49_878_766,
        121_234,
        "policy:p/r1",
        "kim",
    )
    assert limit.resets_at.ToJsonString() == "2026-12-31T23:00:00Z"
    assert refusal.retry_after.seconds == 6.5 * 86_400 - 3600
    asked = standing(sidecar, estimate={"micro_usd": 400_000})
    assert (asked.admission, len(asked.limits)) == (refusal, 2)
    assert standing(sidecar).admission.allowed and not standing(sidecar).admission.ticket

    settle(sidecar, admit(sidecar, caller={"team": "research"}), used={"micro_usd": 50 * 10**6})
    assert (
        "names no user, and all such calls share one limit" in admit(sidecar, caller={"team": "research"}).message
    )


def test_standing_lists_every_limit_takes_nothing_and_agrees_with_memory(under):
    sidecar = under(
        usd(1, hard=False), usd(9), usd(2, "Day", models=["opus"]), quota(900), concurrency(2), rate(rpm=6)
    )
    settle(sidecar, admit(sidecar, "opus"), used={"micro_usd": 70, "tokens": 7})
    admission = admit(sidecar, "opus", estimate={"micro_usd": 500, "tokens": 50}, want_limits=True)
    for _ in range(2):
        limits = standing(sidecar, "opus").limits
        assert [(limit.value, limit.used, limit.held) for limit in limits] == [
            (9_000_000, 70, 500),
            (1_000_000, 70, 500),
            (2_000_000, 70, 500),
            (900, 7, 50),
            (2, 1, 0),
            (6, 2, 0),
        ]
        assert limits == admission.limits and sidecar.app.state.meter.flush()
    assert (len(standing(sidecar).limits), len(standing(sidecar, "small").limits)) == (6, 5)


def test_the_sidecar_prices_a_call_at_the_prices_of_its_admission(under):
    sidecar = under(usd(9), quota(10**6), countCacheReads=False)
    admission = admit(sidecar, estimate={"input_tokens": 100_000, "output_tokens": 64_000})
    assert (admission.priced, admission.reserved_micro_usd) == (True, 125_000 + 320_000)
    used = {"input_tokens": 10, "cache_read_tokens": 90_000, "cache_write_tokens": 1000, "output_tokens": 200}
    assert settle(sidecar, admission, used=used) == 10 + 9000 + 1250 + 1000
    assert not sidecar.meter.Settle(pb.SettleRequest(ticket=admission.ticket)).HasField("micro_usd")
    assert records(sidecar, "model, cache_read_tokens, tokens, estimated_micro_usd") == [
        ("small", 90_000, 91_210, 0)
    ]
    assert sidecar.client.team_usage(team="research").day_tokens == 1210


def test_a_guess_is_kept_apart_and_never_exceeds_the_reservation(under):
    sidecar = under(usd(9))
    for output, charged in ((10, 150), (10**6, 625)):
        admission = admit(sidecar, estimate={"input_tokens": 100, "output_tokens": 100})
        assert (
            settle(sidecar, admission, used={"input_tokens": 100, "output_tokens": output}, estimated=True)
            == charged
        )
    assert records(sidecar, "micro_usd, estimated_micro_usd") == [(775, 775)]


def test_every_model_of_a_call_is_checked_reserved_and_charged_on_its_own_counters(under):
    sidecar = under(allow("*"), deny("banned"), usd(9), usd(0.001, models=["opus"]))
    advisor = {"model": "opus", "usage": {"micro_usd": 900}}
    assert admit(sidecar, other_models=[{"model": "banned"}]).http_status == 403
    assert admit(sidecar, other_models=[advisor, advisor]).http_status == 402
    beside = admit(sidecar, estimate={"micro_usd": 100}, other_models=[advisor], want_limits=True)
    assert {limit.value: limit.held for limit in beside.limits} == {9_000_000: 1000, 1000: 900}
    assert (
        settle(sidecar, beside, used={"micro_usd": 7}, other_models=[{"model": "opus", "usage": {"micro_usd": 30}}])
        == 37
    )
    instead = admit(
        sidecar, estimate={"micro_usd": 100}, other_models=[advisor | {"fallback": True}], want_limits=True
    )
    assert [limit.held for limit in instead.limits] == [900, 900]
    assert settle(sidecar, instead) == 900, "if nothing is known, the dearer of the two ran"
    assert records(sidecar, "model, requests, micro_usd") == [("large", 1, 930), ("small", 1, 7)]


def test_what_is_free_passes_a_spent_budget_and_what_has_no_price_is_refused_under_one(under):
    sidecar, tokens = under(usd(1)), {"input_tokens": 5}
    refusal = admit(sidecar, "nobody-knows-it", estimate=tokens)
    assert refusal.http_status == 403 and "`price` or `pricedAs`" in refusal.message
    assert admit(sidecar, unpriced=True).http_status == 403
    assert admit(sidecar, "nobody-knows-it", {"team": "unlimited"}, estimate=tokens).priced
    settle(sidecar, admit(sidecar), used={"micro_usd": 10**6})
    assert admit(sidecar, estimate=tokens).http_status == 402
    assert admit(sidecar, "gratis", estimate=tokens).allowed and admit(sidecar, free=True).allowed


def test_kinds_of_call_count_toward_different_limits(under):
    sidecar = under(allow("small"), rate(rpm=1, tpm=10), quota(10))
    assert admit(sidecar, kind="CALL_KIND_MEDIA", estimate={"tokens": 500}).ticket
    assert admit(sidecar, kind="CALL_KIND_MEDIA").http_status == 429
    for model, kind, refusal in (("small", "TOKEN_COUNT", 0), ("large", "TOKEN_COUNT", 403), ("", "LOOKUP", 0)):
        answer = admit(sidecar, model, kind=f"CALL_KIND_{kind}")
        assert (answer.http_status, answer.ticket) == (refusal, "")


def test_a_rate_draws_the_input_and_only_some_output(under):
    sidecar = under(rate(tpm=20_000))
    agent = {"input_tokens": 1000, "output_tokens": 64_000}
    assert admit(sidecar, estimate=agent, want_limits=True).limits[0].used == 5096
    assert "could never fit" in admit(sidecar, estimate={"input_tokens": 20_001}).message
    assert admit(under(rate(tpm=2000)), estimate=agent).allowed


def test_an_extended_ticket_does_not_lapse(under, clock):
    sidecar = under(usd(9))
    kept, lapsing = (admit(sidecar, estimate={"micro_usd": 500}) for _ in range(2))
    clock.advance(600)
    sidecar.meter.Extend(pb.ExtendRequest(ticket=kept.ticket))
    clock.advance(600)
    eventually(lambda: sidecar.app.state.meter.open_tickets == 1)
    with status("NOT_FOUND", "not open"):
        sidecar.meter.Extend(pb.ExtendRequest(ticket=lapsing.ticket))
    assert settle(sidecar, kept, used={"micro_usd": 7}) == 7
    assert records(sidecar, "micro_usd, estimated_micro_usd") == [(507, 500)]


def test_status_warns_when_limits_that_need_admit_are_held_and_only_decisions_arrive(under):
    sidecar = under(usd(9, per="user"))
    assert sidecar.client.status().warnings == []
    assert sidecar.client.team_limits(team="research").needs_admit
    assert "no Admit" in sidecar.client.status().warnings[0]
    admit(sidecar)
    assert sidecar.client.status().warnings == []


def test_bad_requests_are_refused_by_name(under):
    sidecar = under(usd(9))
    for fields, words in [
        ({"estimate": {"output_tokens": -1}}, "estimate.output_tokens"),
        ({"other_models": [{"model": ""}]}, "other_models.model"),
        ({"other_models": [{"model": "m"}] * 32}, "limit is 32 models"),
        ({"kind": 9}, "kind must be"),
        ({"service_tier": "a\nb"}, "service_tier"),
    ]:
        with status("INVALID_ARGUMENT", words):
            admit(sidecar, **fields)
    admission = admit(sidecar, other_models=[{"model": "m"}] * 31)
    with status("INVALID_ARGUMENT", "reference needs estimated"):
        settle(sidecar, admission, reference="r")
