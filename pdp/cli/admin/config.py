"""pdp admin config"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Annotated

import typer
from typer import Argument, FileText, Option

from pdp.cli.admin import values
from pdp.cli.output import print_json, print_table, when
from pdp.cli.remote import Admin, listing_group, with_remote
from pdp.core.errors import Invalid, PdpError, Stale
from pdp.core.names import quoted
from pdp.core.serving import MAX_IMPORT_BYTES, check_setting_name
from pdp.v1 import admin_pb2 as pb


@dataclass
class Applying(Admin):
    """The options of every command that applies a change."""

    yes: Annotated[bool, Option("--yes", "-y", help="Apply without asking.")] = False
    preview: Annotated[bool, Option("--preview", help="Only show the change and its digest.")] = False
    digest: Annotated[
        str | None, Option(metavar="SHA256", help="Apply without asking, if this is still the preview's digest.")
    ] = None
    comment: Annotated[str, Option(metavar="TEXT", help="Kept with the revision.")] = ""


def show(admin: Admin) -> None:
    """Show each setting: its default, this server's baseline, and the override."""
    config = admin.call("GetServingConfig", pb.GetServingConfigRequest())
    if admin.as_json:
        return print_json(config)
    print(f"Revision {config.revision}")
    rows = [
        (
            setting.name,
            setting.product_default,
            setting.baseline,
            setting.override if setting.HasField("override") else "-",
            setting.effective,
            f"{setting.minimum} to {setting.maximum}",
        )
        for setting in config.settings
    ]
    print_table(["Setting", "Default", "Baseline", "Override", "In effect", "Range"], rows)


app = listing_group("Serving settings that every sidecar shares.", "show", show)


@app.command("set")
@with_remote
def set_values(admin: Applying, assignments: Annotated[list[str], Argument(metavar="NAME=VALUE...")]) -> None:
    """Override settings. Other overrides stay."""
    if len(assignments) == 2 and "=" not in "".join(assignments):
        assignments = ["=".join(assignments)]
    new: dict[str, int] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or name in new:
            raise Invalid(f"give each setting once, as NAME=VALUE; not {quoted(assignment)}")
        new[name] = values.integer(text, name)
    _edit(admin, lambda overrides: overrides | new)


@app.command()
@with_remote
def unset(admin: Applying, names: Annotated[list[str], Argument(metavar="NAME...")]) -> None:
    """Return settings to their baselines."""
    removed = set(map(check_setting_name, names))
    _edit(admin, lambda overrides: {name: value for name, value in overrides.items() if name not in removed})


@app.command()
@with_remote
def rollback(
    admin: Applying, revision: Annotated[str, Argument(help="From `history`; 0 has no overrides.")]
) -> None:
    """Make a new revision with an old one's values."""
    _apply(admin, pb.ServingChange(rollback_to=values.integer(revision, "the revision")))


@app.command()
@with_remote
def history(admin: Admin) -> None:
    """List the revisions, newest first."""
    revisions = list(admin.pages("ListServingRevisions", pb.ListServingRevisionsRequest(), "revisions"))
    if admin.as_json:
        return print_json(revisions)
    rows = [
        (
            revision.revision,
            when(revision.created_at),
            values.subject_text(revision.actor),
            " ".join(f"{name}={value}" for name, value in sorted(revision.overrides.values.items())) or "-",
            revision.comment,
        )
        for revision in revisions
    ]
    print_table(["Revision", "When", "By", "Overrides", "Comment"], rows, "Nothing has been applied.")


@app.command()
@with_remote
def export(admin: Admin) -> None:
    """Print the overrides as JSON, with no secret, for `import`."""
    print(admin.call("ExportServingConfig", pb.ExportServingConfigRequest()).document)


@app.command("import")
@with_remote
def import_file(
    admin: Applying,
    file: Annotated[FileText, Argument(encoding="utf-8-sig", help="An export; - is standard input.")],
) -> None:
    """Replace every override with those of an export."""
    try:
        document = file.read(MAX_IMPORT_BYTES + 1)
    except UnicodeError:
        raise Invalid(f"{file.name} is not UTF-8 text; save it as UTF-8") from None
    _apply(admin, pb.ServingChange(import_document=document))


def _edit(admin: Applying, edit: Callable[[dict[str, int]], dict[str, int]]) -> None:
    config = admin.call("GetServingConfig", pb.GetServingConfigRequest())
    overrides = {setting.name: setting.override for setting in config.settings if setting.HasField("override")}
    _apply(admin, pb.ServingChange(overrides=pb.Overrides(values=edit(overrides))), config.revision)


def _apply(admin: Applying, change: pb.ServingChange, edited_revision: int | None = None) -> None:
    preview = admin.call("PreviewServingConfig", pb.PreviewServingConfigRequest(change=change))
    if edited_revision not in (None, preview.active_revision):
        raise Stale("someone else has just applied a change; try again")
    asking = not (admin.yes or admin.preview) and admin.digest is None
    if asking or not admin.as_json:
        with redirect_stdout(sys.stderr if admin.as_json else sys.stdout):
            _print_preview(preview)
    if admin.preview:
        return print_json(preview) if admin.as_json else None
    if asking:
        try:
            typer.confirm("Apply?", abort=True, err=True)
        except typer.Abort:
            raise PdpError("nothing was applied; a script can pass --yes or --digest") from None
    digest = preview.digest if admin.digest is None else admin.digest
    applied = admin.call(
        "ApplyServingConfig", pb.ApplyServingConfigRequest(change=change, digest=digest, comment=admin.comment)
    )
    admin.report(applied, f"Revision {applied.revision} is in force here, and on other sidecars within their TTL.")


def _print_preview(preview: pb.PreviewServingConfigResponse) -> None:
    def text(setting: pb.Setting) -> str:
        return f"{setting.effective} ({'override' if setting.HasField('override') else 'baseline'})"

    pairs = zip(preview.before, preview.after, strict=True)
    rows = [(before.name, text(before), text(after)) for before, after in pairs if before != after]
    print_table(["Setting", "Before", "After"], rows, "No setting changes.")
    print(f"Digest: {preview.digest}")
