"""Which sidecars run which policies?"""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from markupsafe import Markup

from pdp.console import columns, formats, links
from pdp.console.pages import Page
from pdp.console.source import Source
from pdp.console.tables import Column, Table
from pdp.core.names import plural
from pdp.v1.fleet_pb2 import Sidecar


def fleet(source: Source) -> Page:
    def seen(sidecar: Sidecar) -> str:
        return formats.ago(source.now.timestamp() - sidecar.seen_at.seconds) if sidecar.seen_at.seconds else ""

    def marked(field: str, difference: str) -> Column[Sidecar]:
        def show(sidecar: Sidecar) -> str:
            text = Markup("<code>{}</code>").format(getattr(sidecar, field))
            return links.badge(text, "warn") if difference in sidecar.differs else text

        return Column(field, difference.capitalize(), attrgetter(field), show, "short minor")

    sidecars = source.fleet()
    shown: list[Column[Sidecar]] = [
        Column("host", "Host", attrgetter("host"), lambda sidecar: sidecar.host or links.quiet("(unknown)")),
        Column("id", "", attrgetter("id")),
        Column("state", "State", lambda sidecar: "; ".join([_state(sidecar)[0], *sidecar.errors]), _explained),
        marked("policy_digest", "policies"),
        marked("snapshot", "snapshot"),
        marked("version", "version"),
        marked("timezone", "timezone"),
        Column("forfeited_usd", "", lambda sidecar: columns.usd(sidecar.forfeited_micro_usd), style="number"),
        Column("seen_at", "Last seen", lambda sidecar: source.local(sidecar.seen_at), seen, "number"),
    ]
    empty = "No sidecar has reported yet. Each does so within its TTL of starting."
    live = [sidecar for sidecar in sidecars if not sidecar.silent]
    values = {
        "live": live,
        "digests": {sidecar.policy_digest for sidecar in live},
        "problems": [text for text, _ in problems(sidecars)],
    }
    return Page("fleet.html", [Table("sidecars", "Sidecars", shown, sidecars, empty, page_size=25)], values)


def problems(sidecars: Sequence[Sidecar]) -> Iterator[tuple[str, str]]:
    """Each with the address that has the details."""
    counts = {
        ("is failing", "are failing"): sum(bool(one.errors) and not one.silent for one in sidecars),
        ("differs from the rest", "differ from the rest"): sum(bool(one.differs) for one in sidecars),
        ("went silent holding a lease",) * 2: sum(one.silent for one in sidecars),
    }
    for (one, many), number in counts.items():
        if number:
            yield plural(number, f"sidecar {one}", f"sidecars {many}"), "/fleet"


def _state(sidecar: Sidecar) -> tuple[str, str]:
    if sidecar.silent:
        return "Silent", "bad"
    if sidecar.errors:
        return "Failing", "bad"
    return ("Differs", "warn") if sidecar.differs else ("In step", "good")


def _explained(sidecar: Sidecar) -> Markup:
    details = list(sidecar.errors)
    if sidecar.differs:
        details.append(f"Not the same {' or '.join(sidecar.differs)} as most.")
    if sidecar.forfeited_micro_usd:
        details.append(f"Its lease holds {formats.money(sidecar.forfeited_micro_usd)} of teams' budgets.")
    return links.badge(*_state(sidecar)) + Markup().join(map(Markup("<small>{}</small>").format, details))
