"""pdp admin caps"""

from typing import Annotated

from typer import Argument, Option

from pdp.cli.admin import values
from pdp.cli.output import cap_text, print_json, print_table
from pdp.cli.remote import Admin, listing_group, with_remote
from pdp.core.caps import CapOverrides
from pdp.v1 import admin_pb2 as pb


def show(admin: Admin) -> None:
    """Show the caps: from the environment, overridden, and in effect."""
    _print(admin, admin.call("GetUsageCaps", pb.GetUsageCapsRequest()).settings)


app = listing_group("Caps on providers' subscription windows.", "show", show)


@app.command("set")
@with_remote
def set_caps(
    admin: Admin,
    five_hour: Annotated[
        str | None, Option(metavar="PERCENT", help="Cap the five-hour window; 0 is no cap.")
    ] = None,
    week: Annotated[str | None, Option(metavar="PERCENT", help="Cap the seven-day windows; 0 is no cap.")] = None,
    clear_five_hour: Annotated[bool, Option("--clear-five-hour", help="Go back to the environment's.")] = False,
    clear_week: Annotated[bool, Option("--clear-week", help="Go back to the environment's.")] = False,
) -> None:
    """Override or clear a percentage. The other stays as it is."""
    given = {"five_hour_pct": (five_hour, "--five-hour"), "week_pct": (week, "--week")}
    numbers = {
        field: values.integer(text.rstrip("%"), flag) for field, (text, flag) in given.items() if text is not None
    }
    CapOverrides(**numbers)
    clear = ["five_hour_pct"] * clear_five_hour + ["week_pct"] * clear_week
    request = pb.UpdateUsageCapsRequest(set=pb.CapOverrides(**numbers), clear=clear)
    settings = admin.call("UpdateUsageCaps", request).settings
    _print(admin, settings)
    if not admin.as_json:
        print(f"In force here now, and on other sidecars within {settings.propagation_bound_seconds:g} s.")


@app.command()
@with_remote
def clear_readings(admin: Admin, credential: Annotated[str, Argument(help="The credential's name.")]) -> None:
    """Forget a credential's readings, for a provider that reset early."""
    admin.report(admin.call("ClearReadings", pb.ClearReadingsRequest(credential=credential)), "Readings cleared.")


def _print(admin: Admin, settings: pb.CapSettings) -> None:
    if admin.as_json:
        return print_json(settings)
    overrides = {field.name: f"{value}%" for field, value in settings.overrides.ListFields()}
    rows = [
        (
            window.replace("_", "-"),
            cap_text(getattr(settings.env, window)),
            overrides.get(f"{window}_pct", "-"),
            cap_text(getattr(settings.effective, window)),
        )
        for window in ("five_hour", "week")
    ]
    print_table(["Window", "Environment", "Override", "In effect"], rows)
