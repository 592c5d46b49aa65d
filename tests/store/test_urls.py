"""Only the last tests connect: a URL with no port would dial whatever has PostgreSQL's usual one."""

import socket
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from harness.postgres import PASSWORD
from pdp.core.errors import Invalid
from pdp.store.urls import parse_url
from tests.support.admin import pdp


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://db",
        "postgresql:///pdp",
        "postgresql://kim@/pdp",
        "postgresql://:6432/pdp",
        "postgresql://kim:a%40b%25@db:5433/my%20db?sslmode=verify-full&sslrootcert=/etc/a+b.crt",
        "postgresql://kim:secret@one:5432,two:5433/pdp?target_session_attrs=primary",
        "postgresql://one,two:5433,three/pdp",
        "postgresql://[2001:db8::1]:5432,[::1]/pdp",
        "postgresql://kim:secret@%2Fvar%2Frun%2Fpostgresql:5433/pdp",
        "postgresql://%2Fcloudsql%2Fproject%3Aregion%3Aname/pdp",
        "postgresql://kim:secret@/pdp?host=/cloudsql/project:region:name",
        "postgresql:///pdp?host=one,two&port=6432",
        "postgresql://db:5432/pdp?user=kim@example.com&password=a+b",
        "postgresql://kim:secret@db/pdp?application_name=pdp@pod&user=lee&dbname=other&port=1",
        "postgresql://db?options=-c%20work_mem%3D8MB&ssl=true",
        "postgresql://?service=pdp",
    ],
)
def test_a_url_means_what_it_does_to_libpq(url):
    assert parse_url(url).query == conninfo_to_dict(url)


@pytest.mark.parametrize(
    ("url", "meaning"),
    [
        ("postgresql://kim:a/b?c=d#e 100%@db/pdp", "user=kim password='a/b?c=d#e 100%' host=db dbname=pdp"),
        ("postgresql://kim@server:secret@db/pdp", "user=kim@server password=secret host=db dbname=pdp"),
        ("postgresql:///pdp?host=one:1&host=two:2", "host=one,two port=1,2 dbname=pdp"),
        ("postgresql:///pdp?host=one:1", "host=one port=1 dbname=pdp"),
        ("postgresql://db?options=-c+work_mem=8MB&prepare_threshold=0", "host=db options='-c work_mem=8MB'"),
        ("postgresql://db/pdp?sslmode=require\n", "host=db dbname=pdp sslmode=require"),
    ],
)
def test_forms_that_libpq_does_not_take_mean_what_their_author_meant(url, meaning):
    assert parse_url(url).query == conninfo_to_dict(meaning)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://kim:never-shown/pdp", "port that is not valid"),
        ("postgresql://kim:never-shown@[::1/pdp", "host that is not valid"),
        ("postgresql://kim:never-shown@%ff/pdp", "host that is not valid"),
        ("postgresql://kim:a@never-shown@db/pdp", "%40"),
        ("postgresql://kim:a@never/shown@db/pdp", "%40"),
        ("postgresql://db/pdp?conninfo=never-shown", "option that is not valid"),
        ("postgresql://kim:never-shown%00@db/pdp", "not valid"),
        ("jdbc:postgresql://db/pdp?password=never-shown", "must be a URL like"),
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url, words):
    with pytest.raises(Invalid, match=words) as refusal:
        parse_url(url)
    assert "never" not in str(refusal.value)


def test_a_socket_folder_and_a_list_of_hosts_connect(postgres, tmp_path):
    def check(servers):
        return pdp("db", "check", "--database", f"postgresql://pdp_runtime:{PASSWORD}@{servers}/{postgres.name}")

    port = postgres.server.port
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for servers in (
            f"{quote(str(postgres.server.socket_folder), safe='')}:{port}",
            f"127.0.0.1:{closed.getsockname()[1]},127.0.0.1:{port}",
        ):
            assert check(servers).stdout == "The database keeps the contract.\n"
    assert "no socket" in check(f"{quote(str(tmp_path), safe='')}:{port}").stderr
