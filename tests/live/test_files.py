import logging
import os
import shutil

import pytest

from harness.policies import allow, policy, save
from harness.sidecars import write_setup
from pdp import loader
from pdp.core import access
from pdp.live.files import FileChannel
from pdp.live.watcher import STILL_SECONDS
from pdp.settings import load_settings


class Files:
    def __init__(self, folder, clock):
        self.config = write_setup(folder)
        self.folder, self.file, self._clock = folder / "policies", folder / "policies/p.yaml", clock
        settings = load_settings(str(self.config), {}, {})
        self.channel = FileChannel(settings.loader(), settings.deployment, clock)
        self.source = self.channel.source

    def settle(self):
        self.channel.step()
        self._clock.advance(STILL_SECONDS)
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
        save(files.file, only(model))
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
    files.settle()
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
    save(files.file, only("large"), *(only("m", f"t{number}") for number in range(100)))
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", shutil.which("false"))
        files.settle()
    assert files.source.error and files.allows("small")
    clock.advance(10)
    files.channel.step()
    assert files.allows("large")
