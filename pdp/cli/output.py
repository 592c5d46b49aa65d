"""Printing for people and for scripts. Users' text is never read as markup."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any

import typer
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from pdp.v1 import decision_pb2

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
ConfigFile = Annotated[
    str | None, typer.Option("--config", envvar="PDP_CONFIG", metavar="FILE", help="The config file, YAML or JSON.")
]


def group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(value: Any) -> None:
    """Messages are in protobuf's JSON form, as grpcurl prints them, with the proto's own field names."""

    def as_dict(message: Message) -> dict[str, Any]:
        return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)

    print(json.dumps(value, indent=2, default=as_dict))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "None.", numbers: Collection[str] = ()
) -> None:
    """The columns whose headings are among `numbers` are aligned to the right, and never wrapped."""
    # Imported here: `pdp serve` prints no table, and would hold rich in memory for nothing.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (
        Column(name, justify="right", no_wrap=True) if name in numbers else Column(name, overflow="fold")
        for name in headings
    )
    table = Table(*columns, box=None, pad_edge=False)
    table.show_header = any(headings)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(str(cell)) for cell in row))
    shown = table if table.row_count else Text(empty)
    if (console := Console()).is_terminal:
        return console.print(shown)
    # A pipe gets whole lines with no padding at their ends, for grep and diff.
    for line in console.render_lines(shown, console.options.update_width(10_000), pad=False):
        print("".join(segment.text for segment in line).rstrip(" "))


def when(timestamp: Timestamp) -> str:
    return f"{timestamp.ToDatetime():%Y-%m-%d %H:%M:%S} UTC"


def cap_text(cap: decision_pb2.Cap) -> str:
    mode = decision_pb2.CapMode.Name(cap.mode).removeprefix("CAP_MODE_").lower()
    if mode == "off":
        return f"off ({cap.percent:g}% is disarmed)" if cap.percent else "off"
    return f"{cap.percent:g}% {mode}" if cap.percent else "no cap"
