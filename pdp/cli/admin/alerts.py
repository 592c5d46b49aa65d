"""pdp admin alerts"""

from typer import Exit

from pdp.cli.output import group, print_json, print_table
from pdp.cli.remote import Admin, with_remote
from pdp.core.errors import PdpError
from pdp.v1 import fleet_pb2 as pb

app = group("Alerts to Slack and other webhooks.")


@app.command()
@with_remote
def test(admin: Admin) -> None:
    """Have the server send a sample to each of its receivers. Exits 1 unless all of them take it."""
    deliveries = list(admin.call("TestAlerts", pb.TestAlertsRequest(), 60).deliveries)
    if not deliveries:
        raise PdpError("this server sends no alerts: add `alerts` to its config file, and restart it")
    rows = [(each.url_env, f"FAILED: {each.error}" if each.error else "delivered") for each in deliveries]
    print_json(deliveries) if admin.as_json else print_table(["Receiver", "Sample"], rows)
    if any(each.error for each in deliveries):
        raise Exit(1)
