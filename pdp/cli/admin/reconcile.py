"""pdp admin reconcile"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, time
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from typer import Exit, Option

from pdp.bills.apis import READERS, BillingApi, fetch_bill
from pdp.bills.bill import Bill, DayAndModel
from pdp.bills.compare import BOOKED_FIELDS, Comparison, compare, totals
from pdp.bills.exports import read_bill
from pdp.cli.bars import cents
from pdp.cli.output import print_json, print_table
from pdp.cli.remote import Admin, with_remote
from pdp.config.providers import ProviderEntry, upstream_of
from pdp.core.errors import Invalid
from pdp.core.names import printable, quoted
from pdp.core.periods import Period
from pdp.core.providers import provider_of
from pdp.core.reports import month_named
from pdp.core.spellings import parts_of
from pdp.core.tags import STANDS_FOR, TAG_PREFIX
from pdp.v1 import reports_pb2 as pb
from pdp.v1.fleet_pb2 import GetIdentityRequest

_PART_FLAGS = {"anthropic": "--workspace", "openai": "--project"}


@with_remote
def reconcile(
    admin: Admin,
    provider: Annotated[str, Option(metavar="NAME", help="anthropic, openai, or your config's name for one.")],
    month: Annotated[str | None, Option(metavar="YYYY-MM", help="Default: this month.")] = None,
    csv: Annotated[str | None, Option(metavar="FILE", help="Costs that the provider's console saved.")] = None,
    project: Annotated[str | None, Option(metavar="ID", help="Only this project of OpenAI's bill.")] = None,
    workspace: Annotated[str | None, Option(metavar="ID", help="Only this workspace of Anthropic's bill.")] = None,
    tolerance: Annotated[str, Option(metavar="PERCENT", help="Exit 1 if they are further apart.")] = "2%",
) -> None:
    """Check the ledger against a provider's bill, and say what explains a difference. It changes nothing."""
    if not re.fullmatch(r"([0-9]{1,3}(\.[0-9]*)?|\.[0-9]+) ?%?", tolerance):
        raise Invalid(f"--tolerance must be a percentage such as 2 or 0.5%, not {quoted(tolerance)}")
    identity = admin.call("GetIdentity", GetIdentityRequest())
    if identity.teams:
        raise Invalid("a bill covers every team, and this token sees only some")
    period = month_named(identity.today[:7] if month is None else month, "--month")
    if str(period.first_day) > identity.today:
        raise Invalid(f"--month {period.name} has not begun")
    bill = _bill(admin, provider, period, csv, {"--project": project, "--workspace": workspace})
    if str(period.end_day) > identity.today:
        bill.notes.append("The month is not over, and a bill can lag by some hours.")
    if not (by_day := _is_utc(ZoneInfo(identity.timezone), period)):
        bill.notes.append(
            f"The bill's days are in UTC and the ledger's in {identity.timezone}, so only the whole month is "
            "compared, and its first and last hours differ."
        )
    catalog = admin.settings.catalog()

    def row_of(name: str) -> str:
        return catalog.row(catalog.priced_as.get(catalog.unaliased(name), name))

    found = compare(
        bill, _booked(admin, provider, period, bill, row_of), row_of, None if by_day else period.first_day
    )
    splits = {"day": _split(found, "day") if by_day else {}, "model": _split(found, "model")}
    total = totals(found.values())
    # One model that is charged too much must not hide another that is charged too little.
    apart = sum(abs(each.difference) for each in splits["model"].values())
    percent = 100 * apart / (total.billed if total.billed > 0 else apart or 1)
    agrees = percent <= float(tolerance.rstrip(" %"))
    if admin.as_json:
        rows = {
            f"{by}s": [{by: name, **_data(each)} for name, each in split.items()] for by, split in splits.items()
        }
        verdict = {"provider": provider, "month": period.name, "agrees": agrees, "percent": round(percent, 2)}
        print_json(verdict | _data(total) | rows | {"notes": bill.notes})
    else:
        for by, split in splits.items():
            if split:
                _print_split(by, split | {"Total": total})
        verdict_text = "agree within" if agrees else "are further apart than"
        print(f"The bill and the ledger {verdict_text} {tolerance.rstrip(' %')}% in {period.name}: {percent:.1f}%.")
        for note in bill.notes:
            print(note)
    if not agrees:
        raise Exit(1)


def _bill(admin: Admin, provider: str, month: Period, csv: str | None, parts: Mapping[str, str | None]) -> Bill:
    entry = admin.settings.providers.get(provider, ProviderEntry())
    upstream = upstream_of(provider, entry)
    if not (kind := next((each for each in (provider, *entry.api) if each in READERS), None)):
        raise Invalid(f"only the bills of {' and '.join(READERS)} can be read, not that of {quoted(provider)}")
    for flag in (flag for flag in parts if parts[flag] is not None and flag != _PART_FLAGS[kind]):
        raise Invalid(f"{kind}'s bill is narrowed by {_PART_FLAGS[kind]}, not by {flag}")
    if csv is not None:
        return read_bill(csv, kind, month, parts[_PART_FLAGS[kind]])
    if not (variable := entry.admin_key_env):
        raise Invalid(f"give --csv, or --config with providers.{printable(provider)}.adminKeyEnv")
    if not re.fullmatch("[!-~]+", key := os.environ.get(variable, "").strip()):
        raise Invalid(f"{variable} {'must hold only the admin key' if key else 'is not set'}")
    api = BillingApi(provider, upstream.url, variable, upstream.ca_file)
    return fetch_bill(api, kind, key, month, parts[_PART_FLAGS[kind]])


def _booked(
    admin: Admin, provider: str, month: Period, bill: Bill, row_of: Callable[[str], str]
) -> Iterator[tuple[DayAndModel, dict[str, int]]]:
    """A record that names no provider is taken for this one's if its model is."""
    billed = {row_of(place.model) for place in bill.micro_usd if place.model}
    served = upstream_of(provider, admin.settings.providers.get(provider, ProviderEntry())).models
    prefixes = tuple(entry[:-1] for entry in served if entry.endswith("*"))
    query = pb.UsageQuery(
        by=["day", "model", "provider", TAG_PREFIX + STANDS_FOR], month=month.name, each_spelling=True
    )
    for response in admin.stream("ExportUsage", pb.ExportUsageRequest(query=query)):
        for row in (row for row in response.rows if not row.unattributed):
            # The bill does not know a gateway's own name for a model.
            names = row.model, *row.tags.get(STANDS_FOR, "").split("\t")
            name = next((each for each in names if each and row_of(each) in billed), row.model)
            named, model = row.provider or parts_of(name).host, row_of(name)
            is_its = model in billed or model in served or model.startswith(prefixes)
            if named == provider_of(provider).name or (not named and is_its):
                amounts = {field: getattr(row, field) for field in BOOKED_FIELDS}
                yield DayAndModel(date.fromisoformat(row.day), name), amounts


def _is_utc(zone: ZoneInfo, month: Period) -> bool:
    return not any(zone.utcoffset(datetime.combine(day, time(), UTC)) for day in (month.first_day, month.end_day))


def _split(found: Mapping[DayAndModel, Comparison], by: str) -> dict[str, Comparison]:
    groups = defaultdict(list)
    for place, each in found.items():
        groups[str(getattr(place, by))].append(each)
    return {name: totals(groups[name]) for name in sorted(groups)}


def _data(each: Comparison) -> dict[str, Any]:
    """As in the other commands' JSON, money is a string of micro-USD."""
    amounts = {f"{name}_micro_usd": str(getattr(each, name)) for name in ("billed", "booked", "difference")}
    causes = [
        {"cause": cause.name.lower(), "text": cause, "micro_usd": str(part)} for cause, part in each.main_causes()
    ]
    return {**amounts, "causes": causes}


def _print_split(by: str, split: Mapping[str, Comparison]) -> None:
    def row(name: str, each: Comparison) -> list[str]:
        causes = "; ".join(f"{cause} ({cents(part)})" for cause, part in each.main_causes())
        return [printable(name) or "(none)", *map(cents, (each.billed, each.booked, each.difference)), causes]

    numbers = ["Billed", "Booked", "Difference"]
    print_table([by.capitalize(), *numbers, "Explained by"], map(row, split, split.values()), numbers=numbers)
    print()
