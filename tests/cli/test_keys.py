"""pdp admin keys"""

import csv
import io
import json
import re

import pytest

from harness.policies import allow, deny, policy
from tests.support.admin import admin_cli, audit
from tests.support.keys import listed_keys

PEOPLE = 'team,user,name,groups,until\nweb,kim@corp.example,laptop,,2027-03-14\nweb,zoë,,"a,b",90d\n'
SAME_PEOPLE = {
    "plain": PEOPLE.encode(),
    "German Excel": (
        'Team;E-Mail;Name;Groups;Until;\r\nweb;kim@corp.example;laptop;;14.03.2027;\r\nweb;zoë;;"a; b";90d;\r\n;;;'
    ).encode("utf-8-sig"),
    "Unicode text": PEOPLE.replace(",", "\t")
    .replace("a\tb", "a,b")
    .replace("2027-03-14", "3/14/27")
    .encode("utf-16"),
    "a title above": f"Team\nNew people,,\n\n{PEOPLE}".replace("web,", " web ,").encode(),
}
BAD_FILES = {
    "people.csv:3: a key needs a team, a user or both": "team,user,name\nweb,kim,\n,,laptop",
    "people.csv:3: until '2020-01-01' is in the past": "user,until\nkim,90d\nlee,2020-01-01",
    "people.csv:2: until '03/04/2027' can be read in two ways": "user,until\nkim,03/04/2027",
    "people.csv:3: repeats line 2": "user\nkim\nkim",
    "people.csv:1: has the column 'gruops'; name it groups": "user,gruops\nkim,a",
    "people.csv:2: acts_for_users must be yes or no": "team,acts for users\nweb,maybe",
    "people.csv:2: has 3 of the header's 2 cells": "user,groups\nkim,a,b",
    "people.csv:2: user has a character that is not printable": "user\nk\x1bim",
    "people.csv: has no header with team or user": "kim,web",
    "people.csv: has 0 rows": "team,user",
    "people.csv: has 10,001 rows": "user\n" + "\n".join(map(str, range(10_001))),
}


@pytest.fixture
def sidecar(start, clock):
    return start([policy("web", allow("small"), team="web")], groups={"a": {}, "b": {}}, clock=clock)


def test_a_key_is_made_listed_and_revoked(start, clock, database_url):
    sidecar = start([policy("web", allow("small"), team="web")], clock=clock, database=database_url)
    cli = admin_cli(sidecar)
    key = cli("keys", "create", "--team", "web", "--user", "kim", "--name", "laptop", "--until", "90d").strip()
    other = json.loads(cli("keys", "create", "--user", "kim", "--model", "small", "--json"))
    assert re.fullmatch("pdp_[0-9a-f]{52}", key)
    assert sidecar.client.allows(key=key, model="small")

    assert re.search(r"web +kim +laptop +2026-12-25 12:00:00 UTC +2027-03-25 .* 2026-12-25 12:00:00", cli("keys"))
    assert re.search(f"{other['id']} +kim +models small .* never +never", cli("keys", "--user", "kim"))
    assert other["id"] not in cli("keys", "--team", "web")

    assert f"Revoked {other['id']} for user 'kim'" in cli("keys", "revoke", f" {other['key']}\r")
    assert cli("keys", "revoke", other["id"]) == "Revoked already.\n"
    assert cli("keys", "revoke", "--user", "kim").count("Revoked") == 1
    assert not sidecar.client.allows(key=key, model="small")
    assert (cli("keys"), cli("keys", "--all").count("revoked")) == ("There is no key.\n", 2)

    entries = audit(sidecar.admin)
    assert [entry.action for entry in entries] == ["key.revoke"] * 2 + ["key.create"] * 2
    assert key not in str(entries) + cli("keys", "--all", "--json")


def test_mistakes_are_named(sidecar):
    cli = admin_cli(sidecar)
    assert "--team, --user or both" in cli("keys", "create", fails=2)
    assert "needs a team" in cli("keys", "create", "--user", "kim", "--acts-for-users", fails=2)
    assert "there is no key 'key_0'" in cli("keys", "revoke", "key_0", fails=1)
    assert "no key for user 'kym'" in cli("keys", "revoke", "--user", "kym", fails=1)
    made = sidecar.cli("keys", "create", "--team", "wbe", "--group", "c")
    assert "team 'wbe'; did you mean web?" in made.stderr and "declares no group 'c'" in made.stderr


def test_a_leavers_keys_are_revoked_in_every_spelling_that_is_taken_as_theirs(start):
    cli = admin_cli(sidecar := start([policy("kim", deny("large"), user="kim")]))
    keys = [cli("keys", "create", "--user", user).strip() for user in ("kim", "KIM", "kimberly")]
    cli("keys", "revoke", "--user", "Kim")
    assert [bool(sidecar.client.allows(key=key, model="small")) for key in keys] == [False, False, True]


def test_a_key_that_is_pasted_as_a_name_is_neither_stored_nor_shown(sidecar):
    cli = admin_cli(sidecar)
    key = cli("keys", "create", "--team", "web").strip()
    for words in (
        ("create", "--team"),
        ("create", "--user"),
        ("create", "--team=web", "--name"),
        ("revoke", "--user"),
    ):
        said = cli("keys", *words, f" {key}", fails=2)
        assert "holds a key itself" in said and key not in said


@pytest.mark.parametrize("form", SAME_PEOPLE)
def test_a_file_is_read_as_spreadsheets_save_it(sidecar, tmp_path, form):
    (file := tmp_path / "people.csv").write_bytes(SAME_PEOPLE[form])

    written = admin_cli(sidecar)("keys", "create", "--from", file, "--model", "small")

    rows = list(csv.DictReader(io.StringIO(written.removeprefix("\ufeff"))))
    assert [(row["team"], row["user"], row["name"], row["until"]) for row in rows] == [
        ("web", "kim@corp.example", "laptop", "2027-03-14T00:00:00Z"),
        ("web", "zoë", "", "2027-03-25T12:00:00Z"),
    ]
    assert all(sidecar.client.allows(key=row["key"], model="small") for row in rows)
    assert [(key.groups, key.models) for key in listed_keys(sidecar.admin)] == [
        ([], ["small"]),
        (["a", "b"], ["small"]),
    ]


def test_a_file_with_a_fault_makes_no_key(sidecar, tmp_path):
    for words, text in BAD_FILES.items():
        (file := tmp_path / "people.csv").write_text(text)
        assert words in admin_cli(sidecar)("keys", "create", "--from", file, fails=2)
    assert not listed_keys(sidecar.admin, ended=True)


def test_what_is_written_stays_text_in_a_spreadsheet(sidecar, tmp_path):
    (file := tmp_path / "people.csv").write_text('user,name\n=1+1,"a;@b"')
    written = admin_cli(sidecar)("keys", "create", "--from", file)
    assert written.splitlines()[1].startswith(""",'=1+1,"a;@b",never,key_""")
