import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from harness.policies import allow, budget, concurrency, deny, policy, quota, rate, save, unlimited, usd
from harness.sidecars import clean_environ
from tests.support.authoring import pdp

MODELS = {"models": {"claude-sonnet": {"aliases": ["sonnet"]}}}
BASE = {"teams": {"ml": {"rpm": 10, "budgetMilliUSD": 5000}}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ml(*rules, name="p", user=None):
    return policy(name, *rules, team="ml", user=user)


def validate(policies, config, *flags):
    save("policies/p.yaml", *policies)
    save("pdp.yaml", {"policies": "policies", **config})
    return pdp("validate", "--config", "pdp.yaml", *flags)


def everyone(*rules):
    return policy("all", *rules, everyone=True)


def temps(*rules):
    return policy("temps", *rules, group="temps")


def kim(*rules):
    return ml(*rules, name="kim", user="kim")


def default(rule):
    return rule | {"default": True}


def listing(**members):
    return {"groups": {"temps": members}}


EACH = ml(usd(50, per="user", default=True))

ROUTED = {"providers": {name: {"url": "http://127.0.0.1:1"} for name in ("openai", "groq")}}
TOKENS = {"gateway": {"jwt": {"issuer": "login", "audience": "pdp", "jwksFile": "keys.json"}}}
SIGN_IN = {"issuer": "http://127.0.0.1:1", "clientId": "pdp", "clientSecretEnv": "SECRET"}
WARNINGS = {
    "denies 'sonet', which is not in the config's models": ([ml(deny("sonet"))], MODELS, "- sonet"),
    "limits 'sonet', which is not in the config's models": ([ml(usd(5, models=["sonet"]))], MODELS, "- sonet"),
    "group 'temps' has team 'ML', which differs": ([ml(allow("a"))], BASE | listing(teams=["ML"]), "- ML"),
    "names user 'kim', which differs only in case": ([kim(allow("a"))], listing(users=["Kim"]), "user: kim"),
    "group 'temps' has '*@x.com', in which *": ([ml(allow("a"))], listing(users=["*@x.com"]), "- '*@x.com'"),
    "user 'ml', which is a team elsewhere": ([ml(allow("a"))], listing(users=["ml"]), "- ml"),
    "groups cannot hold groups": ([ml(allow("a"))], {"groups": {"a": {"teams": ["b"]}, "b": {}}}, "- b"),
    "which the config knows as a group": ([policy("p", allow("a"), team="temps")], listing(), "team: temps"),
    "default that always gives way to 'all/r0' (": (
        [everyone(allow("*")), ml(default(deny("a")))],
        {},
        "default: true",
    ),
    "allows 'b', but 'temps/r0' (policies/p.yaml:9) denies it": (
        [temps(deny("b*")), ml(allow("a", "b"))],
        listing(teams=["ml"]),
        "- b",
    ),
    "does not, and rules only narrow; make that rule a default": (
        [everyone(allow("a", "b")), ml(allow("b", "c"))],
        {},
        "- c",
    ),
    "(policies/p.yaml:9); defaults never displace each other": (
        [everyone(default(allow("a"))), ml(default(allow("b")))],
        {},
        "modelAccess:",
    ),
    "sets $50.00; for this rule to replace that one, give that one default: true": (
        [ml(usd(50, per="user")), kim(usd(300))],
        {},
        "limitUSD: 300",
    ),
    "gives way only to a limit that blocks, so add hardCap": (
        [EACH, kim(usd(300, hard=False))],
        {},
        "limitUSD: 300",
    ),
    "sets $50.00; defaults never displace each other": ([EACH, kim(usd(300, default=True))], {}, "limitUSD: 300"),
    "is a default that always gives way to the config": ([ml(usd(1, default=True))], BASE, "limitUSD: 1"),
    "only a rule whose subject is the team replaces": (
        [temps(rate(rpm=99) | {"per": "team"})],
        BASE | listing(teams=["ml"]),
        "rpm: 99",
    ),
    "'p/r0' blocks first, with budget $10.00": ([ml(usd(10), usd(11, "Day", per="user"))], {}, "limitUSD: 11"),
    "'all/r0' blocks first, with budget per user across teams $50.00": (
        [everyone(usd(50, per="user", default=True)), kim(usd(300))],
        {},
        "limitUSD: 300",
    ),
    "blocks first, with calls at once shared by everyone 5": (
        [everyone(concurrency(5, per="all")), ml(concurrency(6))],
        {},
        "max: 6",
    ),
    "blocks first, with tokens a week 5": ([ml(quota(5, "Week"), quota(6, "Day"))], {}, "limitTokens: 6"),
    "does not lift the default 'p/r0' of $50.00 within team 'ml'": (
        [EACH, policy("kim", usd(300), user="kim")],
        {},
        "limitUSD: 300",
    ),
    "displaces only defaults: the config still sets budget $5.00": ([ml(unlimited())], BASE, "unlimited: true"),
    "is unlimited only within the team": (
        [everyone(usd(50, per="user", default=True)), kim(unlimited())],
        {},
        "unlimited: true",
    ),
    "its subject may use none of its models": ([ml(allow("a"), usd(5, models=["b*"]))], {}, "limitUSD: 5"),
    "not in the config's models; did you mean sonnet?": ([ml(allow("sonnet", "sonet"))], MODELS, "- sonet"),
    "not matched against an alias such as 'sonnet'": ([ml(allow("son*"))], MODELS, "- son*"),
    "team 'ML', which differs only in case from 'ml'": ([policy("p", allow("a"), team="ML")], BASE, "team: ML"),
    "user 'Kim', which": ([ml(allow("a"), user="kim"), policy("q", allow("a"), user="Kim")], {}, "user: Kim"),
    "covers only that version: the name 'gpt-4o' is left open": (
        [ml(deny("gpt-4o-2024-08-06"))],
        {},
        "- gpt-4o-2024-08-06",
    ),
    "limits 'openai/gpt-5', which covers only names that say openai/": (
        [ml(usd(5, models=["openai/gpt-5"]))],
        {},
        "- openai/gpt-5",
    ),
    "from the claim 'sub', but rules name e-mail addresses; set envoy.userClaim": (
        [ml(allow("a"), user="kim@corp.example")],
        TOKENS,
        "jwt:",
    ),
    "from the claim 'groups', but signIn reads 'roles'; set envoy.groupsClaim": (
        [ml(allow("a"))],
        TOKENS | {"signIn": SIGN_IN | {"groupsClaim": "roles"}, "envoy": {"userClaim": "sub"}},
        "jwt:",
    ),
    "allows 'azure/gpt-5', but 'p/r0'": (
        [ml(deny("gpt-5"), allow("o3", "azure/gpt-5"))],
        {},
        "- azure/gpt-5",
    ),
    "model 'GPT', which differs": ([ml(allow("gpt", "GPT"))], {}, "- GPT"),
    "teams has team 'ML', which differs": ([ml(allow("a"))], {"teams": {"ml": {}, "ML": {"rpm": 1}}}, "ML:"),
    "models has model 'A'": ([ml(allow("a"))], {"models": {"a": {}, "b": {"aliases": ["A"]}}}, "aliases:"),
    "user '*', in which * is not a wildcard": ([ml(allow("a"), user="*")], {}, "user: '*'"),
    "no model together with 'p/r0' (policies/p.yaml:9)": ([ml(allow("a*"), allow("b"))], {}, "modelAccess:"),
    "'q': rule 'r0' allows no model": ([ml(allow("a")), ml(allow("b"), name="q", user="u")], {}, "modelAccess:"),
    "'q': rule 'r0' can never bind": (
        [ml(allow("a")), ml(allow("a", "b"), name="q", user="u")],
        {},
        "modelAccess:",
    ),
    "rule 'r0' can never bind": ([ml(allow("a*"), allow("ab*"))], {}, "modelAccess:"),
    "rule 'r1' can never bind": ([ml(allow("sonnet"), allow("claude-sonnet"))], MODELS, "modelAccess:"),
    "rpm 9, which can never bind: 'p/r1' sets 5": ([ml(rate(rpm=9, tpm=1), rate(rpm=5))], {}, "rpm: 9"),
    "$2.00, which can never bind": ([ml(budget(2000), budget(1000, hard=True))], {}, "limitMilliUSD: 2000"),
    "loosens the base rpm of team 'ml' from 10 to 11": ([ml(rate(rpm=11))], BASE, "rpm: 11"),
    "from $5.00 to $6.00": ([ml(budget(1000), budget(6000, hard=True))], BASE, "limitMilliUSD: 6000"),
    "from block into warn": ([ml(budget(1000))], BASE, "limitMilliUSD: 1000"),
    "has rpm: 0, which sets no limit": ([ml(rate(rpm=0, tpm=5))], {}, "rpm: 0"),
    "has tpm: 0": ([ml(rate(rpm=5, tpm=0), name="cafe\u0301")], {}, "tpm: 0"),
}


@pytest.mark.parametrize("words", WARNINGS)
def test_each_warning_points_at_its_line_and_fails_only_strict(words):
    policies, config, source = WARNINGS[words]
    result = validate(policies, config, "--json")
    (warning,) = result.json["warnings"]
    assert words in warning["message"]
    line = Path(warning["file"]).read_text().splitlines()[warning["line"] - 1]
    assert line.strip() == source
    # In a config, an item that stands alone on its line may be a secret.
    assert warning["source"] == (None if warning["file"] == "pdp.yaml" and source[0] == "-" else line)
    assert (result.code, validate(policies, config, "--strict").code) == (0, 1)


@pytest.mark.parametrize(
    ("policies", "config"),
    [
        ([ml(allow("*"))], {"ungoverned": "deny"}),
        ([ml(allow("sonnet", "llama-*"))], MODELS),
        ([ml(allow("GPT"))], {"models": {"gpt": {"aliases": ["GPT"]}}}),
        ([ml(deny("gpt-4o-2024-08-06", "gpt-4o", "azure/o3", "GPT-4o"))], {}),
        ([ml(deny("openai/*", "groq/*"))], {}),
        ([ml(deny("gpt-*", "openai/gpt-5*", "bedrock/*"))], ROUTED),
        ([ml(allow("a"), user="kim@corp.example")], TOKENS | {"envoy": {"userClaim": "email"}}),
        ([ml(deny("gpt-5"))], {"models": {"azure/gpt-5": {}}}),
        ([ml(allow("bedrock/*"), usd(5, models=["claude-opus-4-5"]))], {}),
        ([ml(allow("a", "b"), allow("b", "c"))], {}),
        ([ml(allow("a")), policy("q", allow("b"), user="in-another-team")], {}),
        ([ml(rate(rpm=10), budget(1000), budget(5000, hard=True))], BASE),
        ([everyone(default(allow("a"))), ml(allow("b"))], {}),
        ([temps(deny("a1")), ml(allow("a*"))], listing(teams=["ml"])),
        ([temps(allow("a")), ml(allow("b"))], listing(users=["sam"])),
        ([EACH, kim(usd(300)), ml(unlimited(), unlimited("rate"), name="bot", user="bot")], {}),
        ([everyone(usd(10, per="team", default=True), usd(20, per="user"))], {}),
        ([everyone(default(allow("a")), usd(5, per="all", models=["b"]))], {}),
        ([ml(usd(10), usd(10, "Day"), usd(5, "Week", models=["a"]))], {}),
        ([temps(usd(9, per="team", default=True)), ml(usd(99))], listing(teams=["ml", "ops"])),
        ([policy("p", allow("a"), team="temps")], listing(teams=["temps"])),
    ],
)
def test_sound_layering_draws_no_warning(policies, config):
    assert validate(policies, config, "--strict").out.endswith("no errors, 0 warnings.\n")


def test_a_warning_finds_its_line_in_a_list_saved_by_kubectl():
    save("p.yaml", {"apiVersion": "v1", "kind": "List", "items": [EACH, kim(usd(300, hard=False))]})
    assert pdp("validate", "p.yaml", "--json").json["warnings"][0]["source"].strip() == "limitUSD: 300"


def test_a_starred_team_in_the_config_is_not_a_default():
    (warning,) = validate([ml(allow("a"))], {"teams": {"*": {"rpm": 1}}}, "--json").json["warnings"]
    assert warning["message"].startswith("teams has '*', in which * is not a wildcard")
    assert Path(warning["file"]).read_text().splitlines()[warning["line"] - 1] == "  '*':"


def test_every_error_is_shown_with_its_line_even_when_the_config_is_bad():
    save("policies/a.yaml", ml(rate(rmp=5)))
    save("policies/b.yaml", ml(budget(-1), name="q"))
    Path("pdp.yaml").write_text("teams:\n  ml: {rpm: 0}  # note\n")
    result = pdp("validate", "policies", "--config", "pdp.yaml")
    lines = result.out.splitlines()
    assert result.code == 1
    assert [line.partition(": error: ")[0] for line in lines] == [
        "pdp.yaml:2",
        "     2 |   ml: {rpm: 0}",
        "policies/a.yaml:12",
        "    12 |       rmp: 5",
        "policies/b.yaml:12",
        "    12 |       limitMilliUSD: -1",
        "3 errors.",
    ]


def test_a_bad_config_does_not_hide_the_policies_that_it_names():
    errors = validate([ml(allow())], {"ttl": "soon"}, "--json").json["errors"]
    assert [error["file"] for error in errors] == ["pdp.yaml", "policies/p.yaml"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_the_line_shown_is_right_however_the_file_was_saved(encoding, ending):
    file = save("p.yaml", ml(rate(rpm=0, tpm=5)))
    file.write_text(file.read_text(), encoding=encoding, newline=ending)
    assert pdp("validate", file, "--json").json["warnings"][0]["source"] == "      rpm: 0"


@pytest.mark.parametrize(
    "text",
    [
        "databse: postgresql://pdp:hunter2@127.0.0.1/pdp",
        "database: [postgresql://pdp:hunter2@127.0.0.1/pdp]",
        "database: 'host=db password=hunter2",
        "ttl: 1\n  postgresql://pdp:hunter2@127.0.0.1/pdp: x",
        "ttl: soon  # the password is hunter2",
        "{ttl: soon, database: 'postgresql://pdp:hunter2@127.0.0.1/pdp'}",
        '{"ttl": 1,\n"database": "postgresql://pdp:hunter2@127.0.0.1/pdp" "x"}',
        "adminTokens:\n  - {subject: 'user:kim', token: hunter2}",
        "adminTokens:\n  - hunter2",
        "adminTokens:\n  - subject: user:kim\n    env: hunter2-x",
        "teams:\n  ml: {rpm: 1, token: hunter2}",
        "teams:\n  ml: {rpm: 1}\n  token: hunter2",
        "kind: Secret\nstringData: {token: hunter2}",
    ],
)
def test_no_secret_is_shown_wherever_the_file_is_read(text):
    Path("secret.yaml").write_text(text + "\n")
    good = save("p.yaml", ml(allow("a")))
    for arguments in (
        ("validate", "--config", "secret.yaml"),
        ("validate", "--config", "secret.yaml", "--json"),
        ("validate", "."),
        ("explain", "--team", "ml", "--config", "secret.yaml"),
        ("diff", good, good, "--config", "secret.yaml"),
        ("test", "secret.yaml"),
    ):
        result = pdp(*arguments)
        assert result.code and "hunter2" not in result.out + result.err, arguments


def test_annotations_escape_what_github_would_read():
    save("a,b.yaml", ml(rate(rpm=0, tpm=5), name="100%"))
    line = pdp("validate", Path("a,b.yaml").resolve(), "--format", "github").out.splitlines()[0]
    assert line.startswith("::warning file=a%2Cb.yaml,line=12::policy '100%25': rule 'r0' has rpm: 0")
    assert pdp("validate", "gone.yaml", "--format", "github").out.startswith("::error file=gone.yaml::cannot be")


def test_control_characters_do_not_reach_the_terminal():
    Path("p.yaml").write_text("kind: GovernancePolicy\nspec: \x1b[2J\n")
    assert "2 | spec: \\x1b[2J" in pdp("validate", "p.yaml").out


def test_what_the_server_would_refuse_is_a_finding_and_a_bad_call_is_misuse():
    assert validate([ml(rate(rpm=1))], {"enforces": ["tpm"]}).code == 1
    assert validate([ml(rate(rpm=1))], {"enforces": ["rpm"], "ungoverned": "deny"}).code == 1
    Path("empty").mkdir()
    assert (pdp("validate", "empty").code, pdp("validate", "empty", "--allow-empty").code) == (1, 0)
    assert pdp("validate").code == pdp("validate", "policies", "--format", "xml").code == 2
    assert pdp("validate", "policies", env={"PDP_TTL": "soon"}).code == 2


def test_a_config_or_its_folder_can_be_the_path():
    validate([ml(allow("sonet"))], MODELS)
    save("flat/pdp.yaml", MODELS)
    save("flat/p.yaml", ml(allow("sonet")))
    for path in ("pdp.yaml", ".", "flat"):
        assert pdp("validate", path).out.endswith("1 policy, no errors, 1 warning.\n")
    assert pdp("validate", "flat", "--config", "pdp.yaml").code == 2


@pytest.mark.parametrize("arguments", [["validate", "p.yaml"], ["diff", "p.yaml", "copy.yaml"]])
def test_progress_shows_on_a_terminal_only(arguments):
    for file in ("p.yaml", "copy.yaml"):
        save(file, *(policy(f"p{number}", allow("a"), team=f"t{number}") for number in range(250)))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "pdp", *arguments]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, env=clean_environ(), check=True)
    os.close(terminal)
    assert b"policies: 250" in os.read(screen, 4096)
    os.close(screen)
    assert pdp(*arguments).err == ""
