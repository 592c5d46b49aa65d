import json
import shutil
import subprocess
from datetime import date
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from harness.programs import missing
from harness.sidecars import TOKEN, Sidecar, status, write_setup
from harness.usage import Company, fill
from harness.waiting import FakeClock
from pdp.core.spreadsheet import name_in
from pdp.v1 import admin_pb2
from pdp.v1 import reports_pb2 as pb
from tests.support.admin import admin_cli, pdp, sql
from tests.support.reports import csv_rows, report, spend

TODAY = date(2026, 12, 25)
ODD_NAMES = ["=1+1", 'a,b "c"', "Zoë 研究;=2", "+49 30", "@SUM(A1)", "-2", "'=quoted", "(unattributed)"]


class OddCompany(Company):
    def team(self, number):
        return ODD_NAMES[number % len(ODD_NAMES)]

    person = team


def company_at(folder, company, **config):
    url = f"sqlite:///{folder}/shared.db"
    sidecar = Sidecar(write_setup(folder, database=url, **config), clock=FakeClock())
    fill(url, company, TODAY)
    sidecar.url = url
    return sidecar


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    models = {"claude-opus-4-5": {"aliases": ["opus"]}}
    sidecar = company_at(tmp_path_factory.mktemp("company"), Company(teams=3, people=9, days=70), models=models)
    sidecar.admin.AdjustUsage(admin_pb2.AdjustUsageRequest(team="mobile", micro_usd=1_000_001))
    yield sidecar
    sidecar.stop()


def ledger(sidecar, *months):
    months = ", ".join(f"'{month}'" for month in months)
    return sql(
        sidecar.url, f"SELECT sum(spent) FROM counters WHERE whole_team IS NOT NULL AND period IN ({months})"
    )[0][0]


@pytest.mark.parametrize("by", ["team", "user", "model", "day", "team,user,model", "day,model,user,team", ""])
def test_however_whole_months_are_split_they_add_up_to_the_ledger(company, by):
    def run(*options):
        return admin_cli(company)("usage", "report", "--by", by, "--from", "2026-11-01", *options)

    rows, columns = csv_rows(run("--csv")), by.split(",") if by else []
    assert list(rows[0]) == [
        *columns, "requests", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "tokens",
        "usd", "estimated_usd", "unpriced_requests",
    ]  # fmt: skip
    assert len({tuple(row[column] for column in columns) for row in rows}) == len(rows)
    expected = ledger(company, "2026-11", "2026-12")
    assert sum(Decimal(row["usd"]) for row in rows) * 10**6 == expected
    assert [Decimal(row["micro_usd"]) for row in json.loads(run("--json"))] == [
        Decimal(row["usd"]) * 10**6 for row in rows
    ]
    assert f"${Decimal(expected) / 10**6:,.2f}" in run().splitlines()[-1]


def test_an_adjustment_is_under_its_team_and_only_in_whole_months(company):
    def unattributed(*options):
        rows = csv_rows(admin_cli(company)("usage", "report", "--csv", "--by", "team,user,day", *options))
        return [(row["team"], row["day"], row["usd"]) for row in rows if row["user"] == "(unattributed)"]

    assert unattributed() == unattributed("--team", "mobile") == [("mobile", "(unattributed)", "1.000001")]
    for options in (["--team", "research"], ["--user", "chen"], ["--to", "2026-12-24"], ["--month", "2026-11"]):
        assert unattributed(*options) == []


def test_a_search_finds_an_adjustment_by_its_team_or_as_unattributed(company):
    def found(search):
        rows = report(company.admin, "team", "user", view=pb.View(search=search)).rows
        return [(row.team, row.micro_usd) for row in rows if row.unattributed]

    assert found("OBIL") == found("(unattr") == found("") == [("mobile", 1_000_001)]
    assert found("research") == found("nobody") == []


def test_a_search_ignores_case_in_any_script_and_takes_marks_as_text(start, database_url):
    sidecar = start(database=database_url)
    for user in ("Strauß", "ÉVA", "a.b(c)", "a-b\\c", "Kim"):
        spend(sidecar, 1, "ml", user)

    def found(search):
        return [row.user for row in report(sidecar.admin, "team", "user", view=pb.View(search=search)).rows]

    searches = {"USS": "Strauß", "év": "ÉVA", ".B(": "a.b(c)", "b\\": "a-b\\c", " kI ": "Kim"}
    assert {search: found(search) for search in searches} == {search: [user] for search, user in searches.items()}
    assert (len(found("ML")), found("%"), found("[a-z]")) == (5, [], [])


def test_filters_select_the_records_that_sql_does(company):
    found = report(company.admin, team="platform", model="opus", first_day="2026-10-30", last_day="2026-12-02")
    assert [(found.total.micro_usd, found.total.requests)] == sql(
        company.url,
        "SELECT sum(micro_usd), sum(requests) FROM usage_records"
        " WHERE team = 'platform' AND model = 'claude-opus-4-5' AND day BETWEEN '2026-10-30' AND '2026-12-02'",
    )


def test_screens_of_a_sorted_report_join_up_and_the_total_follows_the_search(company):
    def screen(**view):
        return report(company.admin, "day", "user", view=pb.View(**view))

    whole = screen(size=5000, sort="-requests")
    parts = [screen(size=50, sort="-requests", offset=offset) for offset in range(0, whole.row_count, 50)]
    assert [row for part in parts for row in part.rows] == list(whole.rows) and len(parts) > 2
    assert [row.requests for row in whole.rows] == sorted((row.requests for row in whole.rows), reverse=True)
    assert screen(search="HEN", size=1).total == report(company.admin, user="chen").total
    for view, word in (({"sort": "cost"}, "'cost'"), ({"size": 5001}, "view.size"), ({"offset": -1}, "offset")):
        with status("INVALID_ARGUMENT", word):
            screen(**view)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--by teams", "provider, key, day and tag:NAME, not 'teams'; did you mean team?"),
        ("--by team,team", "--by names team twice"),
        ("--month 2026-13", "--month must be like 2026-12, not '2026-13'"),
        ("--month=", "--month must not be empty"),
        ("--from 12/01/2026", "--from must be a date like 2026-12-24, not '12/01/2026'"),
        ("--to 2026-11-31", "--to is 2026-11-31, and there is no such day"),
        ("--from 2026-12-02 --to 2026-12-01", "--from is 2026-12-02, which is after --to, 2026-12-01"),
        ("--from 2027-01-01", "which is after today, 2026-12-25"),
        ("--from 2001-01-01", "at most 3,660 days"),
        ("--month 2026-12 --to 2026-12-02", "give --month, or --from and --to, not both"),
        ("--csv --json", "only one of"),
        ("--focus --by team", "takes no --by"),
        ("--csv --team " + "x" * 256, "team is longer than 255"),
    ],
)
def test_bad_input_is_refused_by_name(company, options, message):
    assert message in admin_cli(company)("usage", "report", *options.split(), fails=2)


@pytest.mark.parametrize(("form", "lines"), [([], 0), (["--csv"], 1), (["--json"], 2)])
def test_an_empty_report_says_so(company, form, lines):
    result = pdp(
        "admin",
        "usage",
        "report",
        "--team",
        "nobody",
        *form,
        "--server",
        company.admin_address,
        env={"PDP_ADMIN_TOKEN": TOKEN},
    )
    assert result.stderr.startswith("No usage is recorded for team 'nobody' from 2026-12-01 to 2026-12-31.\n")
    assert (result.returncode, len(result.stdout.splitlines())) == (0, lines)


def test_libreoffice_reads_names_as_text_and_dollars_as_numbers(tmp_path):
    office = shutil.which("soffice") or missing("LibreOffice", "apt-get install libreoffice-calc-nogui")
    sidecar = company_at(tmp_path, OddCompany(teams=8, people=8, days=1, share=100))
    try:
        saved = admin_cli(sidecar)("usage", "report", "--by", "team,user", "--csv")
    finally:
        sidecar.stop()
    (tmp_path / "report.csv").write_bytes(saved.encode())
    command = [office, f"-env:UserInstallation=file://{tmp_path}/profile", "--headless", "--convert-to", "fods"]
    # As its dialog proposes: UTF-8, split at commas, semicolons and tabs.
    subprocess.run(
        [*command, "--infilter=CSV:44/59/9,34,76", "report.csv"], cwd=tmp_path, check=True, capture_output=True
    )
    sheet = ElementTree.parse(tmp_path / "report.fods")
    assert not any("formula" in name for cell in sheet.iterfind(".//{*}table-cell") for name in cell.attrib)
    heading, *rows = [
        [
            (attributes.get("value-type"), attributes.get("value") or "".join(cell.itertext()).strip())
            for cell in row
            for attributes in [{name.partition("}")[2]: value for name, value in cell.attrib.items()}]
            for _ in range(int(attributes.get("number-columns-repeated", 1)))
        ]
        for row in sheet.iterfind(".//{*}table-row")
    ]
    assert heading[0] == ("string", "team")
    assert [(kind, name_in(text)) for (kind, text), *_ in rows] == [("string", name) for name in sorted(ODD_NAMES)]
    assert [(row[8][0], Decimal(row[8][1])) for row in rows] == [
        ("float", Decimal(row["usd"])) for row in csv_rows(saved)
    ]
