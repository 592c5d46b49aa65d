import logging
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from harness.policies import allow, policy, save
from harness.sidecars import write_setup
from harness.waiting import eventually
from pdp import loader
from pdp.core import access
from pdp.live import inotify
from pdp.live.files import FileChannel
from pdp.live.watcher import REMOVAL_SECONDS, STALL_SECONDS, STILL_SECONDS
from pdp.settings import load_settings


class Files:
    def __init__(self, folder, clock):
        self.config = write_setup(folder)
        self.folder, self.file, self._clock = folder / "policies", folder / "policies/p.yaml", clock
        settings = load_settings(str(self.config), {}, {})
        self.channel = FileChannel(settings.loader(), settings.deployment, clock)
        self.source = self.channel.source

    def settle(self):
        self.after(REMOVAL_SECONDS)

    def after(self, seconds):
        self.channel.step()
        self._clock.advance(seconds)
        self.channel.step()

    def allows(self, model, team="ml"):
        snapshot = self.channel.holder.snapshot
        return access.allows(snapshot, access.identify(snapshot, team, ""), model).allowed


@pytest.fixture
def files(tmp_path, clock):
    return Files(tmp_path, clock)


def only(model, team="ml"):
    return policy(team, allow(model), team=team)


def test_an_edit_applies_only_after_the_files_hold_still(files, clock):
    for model in ("first", "large"):
        files.file.write_text(yaml.safe_dump(only(model)))
        assert files.channel.step() == STILL_SECONDS
        clock.advance(0.2)
        files.channel.step()
        assert files.allows("small")
    clock.advance(0.06)
    files.channel.step()
    assert files.allows("large")


def test_a_new_file_and_its_deletion(files):
    added = save(files.folder / "ops.yaml", only("tiny", "ops"))
    files.settle()
    assert not files.allows("large", "ops")
    added.unlink()
    files.settle()
    assert files.allows("large", "ops")


def test_a_swap_of_equal_size_and_mtime_is_seen(files):
    before = files.file.stat()
    while files.file.stat().st_ctime_ns == before.st_ctime_ns:
        files.file.write_text(files.file.read_text().replace("small", "large"))
        os.utime(files.file, ns=(before.st_atime_ns, before.st_mtime_ns))
    files.settle()
    assert files.allows("large")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda files: files.file.write_text("spec: ["), "not valid YAML"),
        (lambda files: files.file.write_text(""), "is blank"),
        (lambda files: files.file.write_text("# apiVersion: x\n"), "lost all its policies"),
        (lambda files: files.config.write_text("# teams: {}\n"), "lost all its settings"),
        (lambda files: files.config.unlink(), "pdp.yaml: cannot be read"),
        (lambda files: shutil.rmtree(files.folder), "policies: cannot be read"),
    ],
)
def test_a_bad_edit_applies_nothing_until_it_is_mended(files, clock, caplog, edit, words):
    caplog.set_level(logging.INFO)
    before = files.channel.holder.snapshot
    save(files.folder / "ops.yaml", only("tiny", "ops"))
    edit(files)
    for _ in range(3):
        files.settle()
        clock.advance(60)
    assert files.channel.holder.snapshot is before
    assert words in files.source.error
    write_setup(files.folder.parent, [only("large")])
    files.settle()
    assert files.allows("large")
    assert files.source.error == ""
    assert [record.levelname for record in caplog.records if record.name == "pdp.live.source"] == ["ERROR", "INFO"]


def test_deleting_the_last_file_is_a_bad_edit(files):
    files.file.unlink()
    files.settle()
    assert not files.allows("large")
    assert "--allow-empty" in files.source.error


def test_two_configmap_generations_never_mix(tmp_path, clock, monkeypatch):
    files = Files(tmp_path, clock)

    def publish(model):
        for team in ("ml", "ops"):
            save(files.folder / f"..{model}/{team}.yaml", only(model, team))
        (files.folder / "..next").symlink_to(f"..{model}")
        (files.folder / "..next").replace(files.folder / "..data")

    def read_then_publish(file):
        monkeypatch.undo()
        data = loader.read_bytes(file)
        publish("two")
        return data

    files.file.unlink()
    publish("one")
    for team in ("ml", "ops"):
        (files.folder / f"{team}.yaml").symlink_to(f"..data/{team}.yaml")
    monkeypatch.setattr(loader, "read_bytes", read_then_publish)
    files.after(STILL_SECONDS)
    assert files.allows("small")
    files.settle()
    assert files.allows("two") and files.allows("two", "ops")


def test_models_and_teams_reload_and_other_settings_warn(files):
    write_setup(
        files.folder.parent, models={"small": {"aliases": ["s"]}}, teams={"ml": {"rpm": 7}}, ungoverned="deny"
    )
    files.settle()
    assert files.allows("s") and files.allows("any", team="other")
    assert files.channel.holder.snapshot.team_limits("ml").rpm.value == 7
    assert files.source.warnings == (
        "ungoverned has changed in the config file, but takes effect only on a restart",
    )


def test_a_parser_process_that_dies_is_a_failure_that_passes(files, clock, monkeypatch):
    save(files.file, only("large"), *(only("m", f"t{number}") for number in range(500)))
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", shutil.which("false"))
        files.settle()
    assert files.source.error and files.allows("small")
    clock.advance(10)
    files.channel.step()
    assert files.allows("large")


HEAD = """\
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: ml}
spec:
  subject: {team: ml}
  rules:
    - name: money
      failurePolicy: FailClosed
      budget:
        limitUSD: 5
"""
HARD_CAP = "        hardCap: true\n"
MODELS = "    - {name: models, failurePolicy: FailOpen, modelAccess: {allow: [small]}}\n"
WHOLE = HEAD + HARD_CAP + MODELS


@contextmanager
def stalled(file, first, rest):
    """Another process writes the first part, and the rest only when the block ends."""
    script = 'exec 3>"$0"; printf %s "$1" >&3; echo; read go; printf %s "$2" >&3'
    with subprocess.Popen(["sh", "-c", script, file, first, rest], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()
        yield


@pytest.fixture
def capped(files):
    files.file.write_text(WHOLE)
    save(files.folder / "ops.yaml", only("tiny", "ops"))
    files.settle()
    assert files.channel.holder.snapshot.team_limits("ml").hard_cap
    return files


def link_to_another_folder(files):
    target = files.file.rename(files.folder.parent / "state.yaml")
    files.file.symlink_to(target)
    files.settle()


@pytest.mark.parametrize("cut", [len(HEAD), len(HEAD + HARD_CAP)], ids=["before hardCap", "between rules"])
@pytest.mark.parametrize("before", [lambda files: None, lambda files: files.file.unlink(), link_to_another_folder])
def test_a_writer_that_stalls_lifts_nothing_and_is_shown(capped, cut, before):
    before(capped)
    snapshot, edited = capped.channel.holder.snapshot, WHOLE.replace("small", "large")
    with stalled(capped.file, edited[:cut], edited[cut:]):
        capped.after(STALL_SECONDS / 2)
        assert not capped.source.error
        capped.after(600)
        assert capped.channel.holder.snapshot is snapshot
        assert "p.yaml: is still open for writing" in capped.source.error
    capped.after(STILL_SECONDS)
    assert capped.allows("large") and not capped.allows("small") and not capped.source.error


def test_a_file_in_a_folder_that_was_just_replaced_gets_the_longest_wait(files):
    files.settle()
    files.folder.rename(files.folder.with_name("old"))
    files.folder.mkdir()
    files.file.write_text(yaml.safe_dump(only("large")))
    files.after(1)
    assert files.allows("small")
    files.after(REMOVAL_SECONDS - 1)
    assert files.allows("large")


def test_an_earlier_rename_does_not_vouch_for_a_write_that_gives_no_event(files, tmp_path):
    (other_name := tmp_path / "elsewhere/p.yaml").parent.mkdir()
    save(other_name, only("first"))
    os.link(other_name, files.folder / ".draft")
    (files.folder / ".draft").replace(files.file)
    files.after(0)
    assert files.allows("first")
    other_name.write_text(yaml.safe_dump(only("the-second")))
    files.after(STILL_SECONDS / 2)
    assert files.allows("first")
    files.after(STILL_SECONDS)
    assert files.allows("the-second")


def test_a_config_that_is_being_written_is_not_read(files):
    text = files.config.read_text()
    files.config.write_text(text + "teams: {ml: {suspended: true}}\n")
    files.settle()
    with stalled(files.config, text, "teams: {ml: {rpm: 1}}\n"):
        files.after(600)
        assert not files.allows("small")
    files.settle()
    assert files.allows("small")


def test_a_file_that_is_renamed_before_it_is_finished_is_not_read(capped):
    snapshot, draft = capped.channel.holder.snapshot, capped.folder / ".draft"
    with stalled(draft, HEAD, HARD_CAP):
        draft.replace(capped.file)
        capped.after(600)
        assert capped.channel.holder.snapshot is snapshot


def test_a_whole_file_renamed_over_a_stalled_one_applies(capped):
    with stalled(capped.file, HEAD, HARD_CAP):
        capped.after(600)
        save(capped.file, only("large"))
        capped.settle()
        assert capped.allows("large") and not capped.allows("small") and not capped.source.error


@pytest.mark.parametrize("events", [True, False])
@pytest.mark.parametrize("first_step", [lambda file: file.unlink(), lambda file: file.write_text(HEAD + HARD_CAP)])
def test_what_removes_a_rule_waits_for_the_rest_but_under_two_seconds(
    capped, caplog, monkeypatch, first_step, events
):
    caplog.set_level(logging.INFO)
    if not events:
        monkeypatch.setattr(inotify.Inotify, "events", lambda _: ())
    first_step(capped.file)
    capped.after(1.7 if events else 1.2)
    assert not capped.allows("large")
    capped.file.write_text(WHOLE)
    capped.settle()
    assert "rules removed" not in caplog.messages

    first_step(capped.file)
    capped.after(1.8 if events else 1.3)
    assert capped.allows("large")
    (removed,) = [record.rules for record in caplog.records if record.message == "rules removed"]
    assert removed == (["ml/models"] if capped.file.exists() else ["ml/models", "ml/money"])


def test_a_rename_applies_at_once_unless_it_removes_a_rule(capped):
    save(capped.file, yaml.safe_load(WHOLE.replace("small", "large")))
    capped.channel.step()
    assert capped.allows("large")
    save(capped.file, yaml.safe_load(HEAD))
    assert capped.channel.step() == STILL_SECONDS
    assert not capped.allows("other")
    capped.after(STILL_SECONDS)
    assert capped.allows("other")


def test_a_rename_needs_no_poll(start, monkeypatch):
    monkeypatch.setattr("pdp.live.watcher.POLL_SECONDS", 3600)
    sidecar = start([only("small")])
    for model in ("large", "larger"):
        save(sidecar.folder / "policies/p.yaml", only(model))
        eventually(lambda model=model: sidecar.client.allows(team="ml", model=model))
