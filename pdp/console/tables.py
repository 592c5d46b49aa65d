"""Tables that can be sorted, filtered, paged and downloaded. The address holds all of their state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Generic, TypeVar
from unicodedata import normalize
from urllib.parse import urlencode

from flask import request

from pdp.core.errors import Invalid
from pdp.core.names import quoted
from pdp.core.spreadsheet import BYTE_ORDER_MARK, as_field, name_cell

Row = TypeVar("Row")


class Verbatim(str):
    """Text of our own, which a download need not guard as it does a name."""


@dataclass(frozen=True)
class Column(Generic[Row]):
    # Its name in a download and in an address.
    key: str
    # Its heading. A column without one is only downloaded.
    title: str
    # What is sorted, filtered and downloaded. None is a blank, and sorts last.
    value: Callable[[Row], Any]
    show: Callable[[Row], str] | None = None
    # CSS classes: "number" aligns right and sorts downward first, and "minor" is left out on a phone.
    style: str = ""

    def cell(self, row: Row) -> str:
        return self.show(row) if self.show else self.value(row)


@dataclass
class Table(Generic[Row]):
    name: str
    title: str
    columns: Sequence[Column[Row]]
    # In the order that they have until the reader chooses another.
    rows: Sequence[Row]
    empty: str
    # The `sort` that they are already in, such as "-usd".
    order: str = ""
    page_size: int = 15
    # The server has applied the filter.
    already_filtered: bool = False

    @property
    def shown_columns(self) -> list[Column[Row]]:
        return [column for column in self.columns if column.title]

    @property
    def filter(self) -> str:
        return self._argument("filter").strip()

    @property
    def sort(self) -> str:
        return self._argument("sort") or self.order

    @cached_property
    def matching(self) -> Sequence[Row]:
        """The rows that pass the filter, in order."""
        rows = self.rows
        if (wanted := normalize("NFC", self.filter).casefold()) and not self.already_filtered:
            texts = [column.value for column in self.columns if "number" not in column.style]
            rows = [row for row in rows if any(wanted in str(text(row) or "").casefold() for text in texts)]
        return rows if self.sort == self.order else self._sorted(rows)

    @property
    def pages(self) -> int:
        return max(ceil(len(self.matching) / self.page_size), 1)

    @property
    def page(self) -> int:
        """A shared address may outlive its page, and then gets the last."""
        text = self._argument("page") or "1"
        if not (text.isdecimal() and len(text) < 10 and int(text)):
            raise Invalid(f"the page must be a number from 1, not {quoted(text)}")
        return min(int(text), self.pages)

    @property
    def skipped(self) -> int:
        return (self.page - 1) * self.page_size

    @property
    def visible(self) -> Sequence[Row]:
        return self.matching[self.skipped : self.skipped + self.page_size]

    def as_csv(self) -> str:
        """Every matching row, with exact values."""
        lines = [[column.key for column in self.columns]]
        lines += ([_field(column.value(row)) for column in self.columns] for row in self.matching)
        return BYTE_ORDER_MARK + "".join(",".join(line) + "\r\n" for line in lines)

    def direction(self, column: Column[Row]) -> str:
        return {column.key: "ascending", f"-{column.key}": "descending"}.get(self.sort, "")

    def sort_address(self, column: Column[Row]) -> str:
        downward = {"ascending": True, "descending": False}.get(self.direction(column), "number" in column.style)
        return self.address(sort=f"{'-' if downward else ''}{column.key}", page="")

    def address(self, **changes: object) -> str:
        return f"{request.path}?{urlencode(self.arguments(**changes))}#{self.name}"

    def download_address(self) -> str:
        return f"{request.path}?{urlencode({**self.arguments(page=''), 'download': self.name})}"

    def arguments(self, **changes: object) -> dict[str, object]:
        """This page's arguments with some of this table's changed. An empty one is dropped."""
        own = {f"{self.name}.{key}": value for key, value in changes.items()}
        kept = {key: value for key, value in request.args.items() if key not in own}
        return kept | {key: value for key, value in own.items() if value}

    def _argument(self, key: str) -> str:
        return request.args.get(f"{self.name}.{key}", "")

    def _sorted(self, rows: Sequence[Row]) -> list[Row]:
        values = {column.key: column.value for column in self.columns}
        if not (value := values.get(self.sort.removeprefix("-"))):
            raise Invalid(f"{self.title} can be sorted by {', '.join(values)}, not by {quoted(self.sort)}")

        def key(row: Row) -> Any:
            return found.casefold() if isinstance(found := value(row), str) else found

        filled = sorted((row for row in rows if value(row) is not None), key=key, reverse=self.sort.startswith("-"))
        return filled + [row for row in rows if value(row) is None]


def _field(value: object) -> str:
    if type(value) is str:
        return as_field(name_cell(" ".join(value.splitlines())))
    return "" if value is None else str(value)
