import json
from datetime import date

import pytest
from openai.types.admin.organization import UsageCompletionsResponse, UsageCostsResponse

from harness.policies import policy, usd
from harness.sidecars import TOKEN
from harness.waiting import FakeClock
from pdp.v1.decision_pb2 import Caller
from pdp.v1.meter_pb2 import AdmitRequest, Price, SettleRequest, Usage
from tests.support.admin import pdp
from tests.support.billing import ADMIN_KEY, BillingServer, Line

EARLY, TODAY = date(2026, 12, 2), date(2026, 12, 25)
TOKENS = {"input_tokens": 100_000, "cache_read_tokens": 50_000, "output_tokens": 20_000}
# A listed model, its name on the bill, what TOKENS cost on it, and a model that no list has.
MODELS = {
    "anthropic": ("claude-opus-4-5", "claude-opus-4-5-20251101", 1.025, "claude-opus-9-1"),
    "openai": ("gpt-5", "gpt-5-2025-08-07", 0.33125, "gpt-9.1"),
}


class Books:
    """A ledger and a bill that agree, on a call early in the month and on one today."""

    def __init__(self, start, server, provider, **config):
        self.server, self.provider = server, provider
        self.model, self.billed_as, self.cost, self.unlisted = MODELS[provider]
        clock = FakeClock(FakeClock().time() - (TODAY - EARLY).days * 86_400)
        entry = {"url": server.url, "adminKeyEnv": "ADMIN_KEY"}
        policies = [policy("ml", usd(1000), team="ml")]
        self.sidecar = start(policies, clock=clock, providers={provider: entry}, **config)
        self.call(provider="")
        self.bill(day=EARLY)
        clock.advance((TODAY - EARLY).days * 86_400)
        self.call()
        self.bill()
        self.call("llama-3.3-70b-versatile", provider="groq")

    def call(self, model=None, provider=None, estimated=False, **more):
        provider, usage = self.provider if provider is None else provider, Usage(**TOKENS, **more)
        request = AdmitRequest(
            caller=Caller(team="ml"), model=model or self.model, provider=provider, estimate=usage
        )
        admission = self.sidecar.meter.Admit(request)
        assert admission.allowed, admission.message
        settled = self.sidecar.meter.Settle(SettleRequest(ticket=admission.ticket, used=usage, estimated=estimated))
        assert self.sidecar.app.state.meter.flush()
        return settled.micro_usd / 10**6

    def bill(self, model=None, usd=None, times=1, day=TODAY, part=None):
        tokens = (round(count * times) for count in TOKENS.values())
        self.server.lines.append(Line(day, model or self.billed_as, str(usd or self.cost * times), *tokens, part))

    def run(self, *options, key=ADMIN_KEY):
        where = "--server", self.sidecar.admin_address, "--config", self.sidecar.folder / "pdp.yaml"
        command = "admin", "reconcile", "--provider", self.provider, "--month", "2026-12", *where, *options
        result = pdp(*command, env={"PDP_ADMIN_TOKEN": TOKEN, "ADMIN_KEY": key})
        assert "never-shown" not in result.stdout + result.stderr
        return result

    def causes(self, *options):
        result = self.run("--json", *options)
        found = json.loads(result.stdout)
        assert result.returncode == (not found["agrees"])
        return found["agrees"], [cause["cause"] for cause in found["causes"]]


@pytest.fixture
def server():
    with BillingServer() as server:
        yield server


@pytest.fixture(params=MODELS)
def books(request, start, server):
    return Books(start, server, request.param)


def test_a_true_ledger_passes_through_pages_empty_days_and_a_429(books):
    books.server.refusals += [200, 429]
    fee = books.call(web_searches=30) - books.cost
    books.bill()
    books.server.lines.append(Line(TODAY, None, f"{fee:.6f}"))
    result = books.run()
    assert result.returncode == 0 and "agree within 2% in 2026-12: 0.0%." in result.stdout, result
    assert [line.split()[0] for line in result.stdout.splitlines()[1:4]] == ["2026-12-02", "2026-12-25", "Total"]
    assert fee == pytest.approx(0.3) and books.causes() == (True, []) and len(books.server.asked) == 21


def test_traffic_that_went_round_the_gateway_is_named(books):
    books.bill(times=2)
    books.bill(day=date(2026, 12, 9))
    assert books.causes() == (False, ["bypassed"])
    assert books.run().stdout.count("tokens that never passed the gateway") == 5
    assert books.run("--tolerance", "61%").returncode == 0


def test_a_gateways_own_name_is_booked_as_the_model_that_it_stands_for(books):
    client, served = books.sidecar.client, {"provider": books.provider, "price": Price(listed_as=books.model)}
    names = {"smart": ["elsewhere/other", f"{books.provider}/{books.model}"]}
    ticket = client.admit(team="ml", model="smart", stands_for=names, **served, **TOKENS).ticket
    assert client.settle(ticket=ticket, **served, **TOKENS) and books.sidecar.app.state.meter.flush()
    books.bill()
    assert books.causes() == (True, [])


def test_another_rate_is_named(books):
    books.server.lines[:] = [line._replace(usd=str(books.cost * 0.85)) for line in books.server.lines]
    assert books.causes() == (False, ["rate"])


@pytest.mark.parametrize("real_share", [0.2, 1.5])
def test_estimated_charges_are_named(books, real_share):
    books.call(estimated=True)
    books.bill(times=real_share)
    assert books.causes() == (False, ["estimated"])


def test_a_provisional_price_is_named(books):
    books.bill(books.unlisted, books.call(books.unlisted) * 1.5)
    assert books.causes() == (False, ["provisional"])


def test_one_models_excess_does_not_hide_anothers_lack(books):
    books.server.lines[-1] = books.server.lines[-1]._replace(model=books.unlisted)
    result = books.run("--json")
    assert result.returncode == 1 and json.loads(result.stdout)["difference_micro_usd"] == "0"


def test_a_workspace_or_project_narrows_the_bill(books):
    books.server.lines[:] = [line._replace(part="ours") for line in books.server.lines]
    books.bill(times=5, part="theirs")
    right, wrong = ("--workspace", "--project")[:: 1 if books.provider == "anthropic" else -1]
    assert not books.causes()[0] and books.causes(right, "ours") == (True, [])
    assert f"is narrowed by {right}" in books.run(wrong, "ours").stderr


def test_in_another_timezone_only_the_month_is_compared(start, server):
    books = Books(start, server, "openai", timezone="Pacific/Auckland")
    result = books.run()
    assert result.returncode == 0 and "2026-12-2" not in result.stdout and "only the whole month" in result.stdout


def test_what_the_provider_refuses_is_named_without_the_key(books):
    assert "refused the key in ADMIN_KEY (401)" in books.run(key="sk-wrong-never-shown").stderr
    assert "ADMIN_KEY is not set" in books.run(key="").stderr
    assert "ADMIN_KEY must hold only the admin key" in books.run(key="sk\nnever-shown").stderr
    for refusals, told in (
        ([302], "HTTP 302"),
        ([429] * 5, "HTTP 429"),
        ([203], "not with a cost or usage report"),
    ):
        books.server.refusals[:] = refusals
        assert told in books.run().stderr
    assert "/elsewhere" not in dict(books.server.asked)
    books.server.currency = "EUR"
    assert "and the ledger is in US dollars" in books.run().stderr


def test_the_mock_answers_in_the_types_of_openais_sdk(start, server):
    Books(start, server, "openai").run()
    for path, query in server.asked:
        (UsageCostsResponse if path.endswith("costs") else UsageCompletionsResponse).model_validate(
            server.page(path, query)
        )
    assert len(server.asked) == 10


CSVS = {
    "anthropic": (
        "usage_date_utc,model,workspace,token_type,cost_usd,cost_type\n"
        "2026-12-02,Claude Opus 4.5,Default,input_no_cache,0.525,token\n"
        "2026-12-02,Claude Opus 4.5,Default,output,0.50,token\n"
        "2026-12-25,Claude Opus 4.5,Default,output,1.025,token\n"
    ),
    "openai": (
        "start_time,start_time_iso,amount_value,amount_currency,line_item,project_id\n"
        "1796083200,2026-12-01T00:00:00+00:00,,,,\n"
        '1796169600,2026-12-02T00:00:00,0E-6176,usd,"gpt-5-2025-08-07, cached input",p\n'
        '1796169600,2026-12-02T00:00:00,0.3312500000000000000000000000,usd,"gpt-5-2025-08-07, input",p\n'
        '1798156800,2026-12-25T00:00:00,0.33125,usd,"gpt-5-2025-08-07, output",p\n'
    ),
}


def test_a_consoles_csv_is_read_as_saved_and_as_a_spreadsheet_saves_it(books, tmp_path):
    text, file = CSVS[books.provider], tmp_path / "costs.csv"
    german = (
        text.replace(", ", "\0").replace(",", ";").replace("\0", ", ").replace("0.", "0,").replace("1.0", "1,0")
    )
    for saved in (
        text,
        "\ufeffCosts\r\n\r\n"
        + german.replace("2026-12-25", "25.12.2026 ").replace("\n", "\r\n").replace(" T", " "),
    ):
        file.write_text(saved, newline="")
        assert books.causes("--csv", file) == (True, [])
    file.write_text(text + text.splitlines()[-1])
    assert books.causes("--csv", file) == (False, ["rate_or_tokens"]) and not books.server.asked


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (",usd,", ",eur,", "costs.csv:3: is in 'eur', and the ledger is in US dollars"),
        ("2026-12", "2026-11", "has no cost in 2026-12; its costs are from 2026-11-02 to 2026-11-25"),
        ("amount_value", "input_tokens", "has no column amount_value; export the costs, not the usage"),
        ("0.33125,", "€0.33,", "costs.csv:5: amount_value '€0.33' is not a number"),
        ("0.33125,", ",", "costs.csv:5: has no amount_value"),
    ],
)
def test_a_csv_that_is_not_this_bill_is_refused(start, server, tmp_path, old, new, told):
    (tmp_path / "costs.csv").write_text(CSVS["openai"].replace(old, new))
    result = Books(start, server, "openai").run("--csv", tmp_path / "costs.csv")
    assert result.returncode == 2 and told in result.stderr
