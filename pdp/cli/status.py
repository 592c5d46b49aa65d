"""pdp status"""

import typer

from pdp.cli.output import cap_text, print_json, print_table, when
from pdp.cli.remote import Remote, with_remote
from pdp.v1 import decision_pb2 as pb


@with_remote
def status(remote: Remote) -> None:
    """Show a running sidecar's state. Exits 1 if its files, its database or its metering are failing."""
    state: pb.StatusResponse = remote.call("Status", pb.StatusRequest())
    if remote.as_json:
        print_json(state)
    else:
        caps = f"5h {cap_text(state.caps.five_hour)}, week {cap_text(state.caps.week)} (from {state.caps.source})"
        rows = [
            ("version", state.version),
            ("snapshot", state.snapshot),
            ("policies", f"{state.policies:,}"),
            ("files", _source_text(state.files)),
            ("database", f"{state.database_kind}, {_source_text(state.database)}"),
            ("metering", _source_text(state.metering, "renewed")),
            ("usage caps", caps),
            ("serving revision", state.serving_revision),
            *(("warning", warning) for warning in state.warnings),
        ]
        print_table(["", ""], rows)
    if state.files.error or state.database.error or state.metering.error:
        raise typer.Exit(1)


def _source_text(source: pb.SourceStatus, verb: str = "loaded") -> str:
    loaded = f"{verb} {when(source.last_success)}" if source.HasField("last_success") else f"never {verb}"
    return f"FAILING, {loaded}\n{source.error}" if source.error else loaded
