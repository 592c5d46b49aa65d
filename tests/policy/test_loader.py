import os
import pickle
import subprocess
import sys

import pytest

from harness.policies import allow, policy, save
from pdp.core.errors import Invalid
from pdp.loader import Loader
from tests.support.snapshots import load


def named(name):
    return policy(name, allow("m"), team="t")


def names(*paths, **options):
    return sorted(found.name for found in load(*paths, **options)[1].policies)


def test_a_folder_is_read_one_level_deep_without_dot_names(tmp_path):
    for file in ("a.yaml", "b.YML", ".#a.yaml", "c.yaml.bak", "..data/d.yaml", "team/deep/e.yaml", "notes/f.txt"):
        save(tmp_path / file, named(file[0]))
    _, loaded = load(tmp_path)
    assert [found.name for found in loaded.policies] == ["a", "b"]
    assert [warning.file for warning in loaded.warnings] == [str(tmp_path / "team")]


def test_a_subfolder_that_is_configured_too_gets_no_warning(tmp_path):
    save(tmp_path / "team/a.yaml", named("a"))
    assert load(tmp_path, tmp_path / "team")[1].warnings == []


def test_a_file_reached_by_several_paths_loads_once(tmp_path):
    file = save(tmp_path / "a.yaml", named("a"))
    (tmp_path / "link.yaml").symlink_to(file)
    assert names(tmp_path, file, tmp_path) == ["a"]


def test_a_config_file_among_the_policies_is_not_one(tmp_path):
    save(tmp_path / "a.yaml", named("a"))
    assert names(config=save(tmp_path / "pdp.yaml", {"policies": "."})) == ["a"]


def test_a_name_used_in_two_files_names_both(tmp_path):
    save(tmp_path / "a.yaml", named("p"))
    save(tmp_path / "b.yaml", named("p"))
    with pytest.raises(Invalid, match=r"b\.yaml:4: policy 'p': metadata.name is already used at .*a\.yaml:4"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.write_text(" \n"), "is blank"),
        (lambda path: path.symlink_to("gone"), "cannot be read: No such file"),
        (os.mkfifo, "is not a regular file"),
    ],
)
def test_what_cannot_be_a_policy_file_is_an_error(tmp_path, make, words):
    save(tmp_path / "a.yaml", named("a"))
    make(tmp_path / "b.yaml")
    with pytest.raises(Invalid, match=f"b.yaml: {words}"):
        load(tmp_path)


def test_only_comments_is_a_warning(tmp_path):
    save(tmp_path / "a.yaml", named("a"))
    (tmp_path / "b.yaml").write_text("# soon\n")
    assert [warning.message for warning in load(tmp_path)[1].warnings] == ["holds no policy"]


def test_no_policy_at_all_needs_allow_empty(tmp_path):
    with pytest.raises(Invalid, match="--allow-empty"):
        load(tmp_path)
    assert names(tmp_path, allow_empty=True) == []
    with pytest.raises(Invalid, match="cannot be read"):
        load(tmp_path / "typo", allow_empty=True)


def test_one_empty_folder_among_several_is_a_warning(tmp_path):
    paths = save(tmp_path / "full/a.yaml", named("a")).parent, tmp_path / "unmounted"
    paths[1].mkdir()
    [warning] = load(*paths)[1].warnings
    assert str(warning).startswith(f"{paths[1]}: no policy is here")
    assert load(*paths, allow_empty=True)[1].warnings == []


@pytest.mark.parametrize("sent", [0, 20])
def test_a_child_whose_server_is_killed_while_sending_ends_quietly(sent):
    message = pickle.dumps(([("policies.yaml", b"#" * 100)], frozenset()))[:sent]
    child = subprocess.run([sys.executable, "-m", "pdp.policy.child"], input=message, capture_output=True)
    assert (child.returncode, child.stdout, child.stderr) == (1, b"", b"")


def test_a_child_process_gives_the_same_policies_and_errors(tmp_path):
    documents = [named(f"p{number}") for number in range(250)]
    save(tmp_path / "a.yaml", *documents)

    def loaded(serving):
        loader = Loader([str(tmp_path)])
        return loader.load(loader.scan(), serving=serving).policies

    assert len(loaded(True)) == 250
    assert loaded(True) == loaded(False)
    save(tmp_path / "a.yaml", *documents, policy("bad", allow(), team="t"))
    with pytest.raises(Invalid, match=r"a\.yaml:\d+: policy 'bad'"):
        loaded(True)


def test_only_changed_files_are_parsed_again(tmp_path):
    save(tmp_path / "a.yaml", named("a"))
    loader = Loader([str(tmp_path)])
    [first] = loader.load(loader.scan()).policies
    save(tmp_path / "b.yaml", named("b"))
    assert loader.load(loader.scan()).policies[0] is first
