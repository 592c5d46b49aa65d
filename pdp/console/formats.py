"""Amounts and dates as people write them. Downloads keep the exact values."""

from datetime import date, datetime
from decimal import ROUND_HALF_UP, Decimal

from pdp.core.names import plural


def money(micro_usd: int) -> str:
    """To the cent. A fraction of a cent is not shown as nothing."""
    if 0 < micro_usd < 5000:
        return "<$0.01"
    dollars = (Decimal(abs(micro_usd)) / 1_000_000).quantize(Decimal("0.01"), ROUND_HALF_UP)
    return f"{'-' if micro_usd < 0 and dollars else ''}${dollars:,}"


def money_left(micro_usd: int) -> str:
    """Rounded down, so that it never promises more than there is."""
    return money(max(micro_usd, 0) // 10_000 * 10_000)


def round_money(micro_usd: int) -> str:
    """For a limit or an axis, which is usually whole dollars."""
    return money(micro_usd).removesuffix(".00")


def about_money(micro_usd: int) -> str:
    """For a forecast, whose last digits mean nothing."""
    return round_money(round(micro_usd, 3 - len(str(abs(micro_usd)))))


def quantity(number: int) -> str:
    """Such as 8,214 or 1.25M."""
    if abs(number) < 100_000:
        return f"{number:,}"
    rounded = float(f"{number:.3g}")
    size, suffix = next(
        (size, suffix) for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")) if abs(rounded) >= size
    )
    return f"{rounded / size:,g}{suffix}"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that only a spent budget reads 100%."""
    return "<1%" if 0 < part * 100 < whole else f"{part * 100 // whole:,}%"


def change(now: int, before: int) -> str:
    if before <= 0:
        return ""
    points = round((now - before) * 100 / before)
    return f"{points:+,}%" if points else "0%"


def day(value: date) -> str:
    return f"{value.day} {value:%b}"


def weekday(value: date) -> str:
    return f"{value:%a} {day(value)}"


def month(value: date) -> str:
    return f"{value:%B %Y}"


def moment(value: datetime) -> str:
    return f"{day(value)} {value:%Y, %H:%M}"


def ago(seconds: float) -> str:
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{plural(int(seconds // size), unit)} ago"
    return f"{max(int(seconds), 0)} s ago"


def sentence(text: str) -> str:
    """From an error's message, which is written to follow "pdp: "."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


FILTERS = (
    *(money, money_left, round_money, about_money),
    *(quantity, plural, percent, day, weekday, month, moment, sentence),
)
