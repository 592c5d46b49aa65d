"""Cells of a CSV file that a spreadsheet opens rightly."""

import re

# Without it, Excel reads UTF-8 as the machine's own code page.
BYTE_ORDER_MARK = "\ufeff"
UNATTRIBUTED = "(unattributed)"

# A name that starts with an apostrophe is marked too, so that marking can be undone.
_NEEDS_MARK = re.compile(r"[-=+@']|\(unattributed\)$")


def name_cell(name: str) -> str:
    """A name that a spreadsheet would run as a formula gets an apostrophe before it."""
    return f"'{name}" if _NEEDS_MARK.match(name) else name


def as_field(cell: str) -> str:
    """Unlike the csv module, it quotes for semicolons too: a spreadsheet may split there and find a formula."""
    return '"' + cell.replace('"', '""') + '"' if re.search('[",;]', cell) else cell


def name_in(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_MARK.match(cell, 1) else cell


def usd_cell(micro_usd: int) -> str:
    """Exact dollars, with no currency sign and no separator for thousands."""
    whole, fraction = divmod(abs(micro_usd), 1_000_000)
    return f"{'-' if micro_usd < 0 else ''}{whole}.{fraction:06}"
