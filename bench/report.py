"""Rows, their targets, and the table."""

import operator
from dataclasses import asdict, dataclass
from statistics import median

_RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}


@dataclass(frozen=True)
class Row:
    """A target such as ("≤", 1.15) bounds the ratio or, in a row that compares nothing, our figure."""

    measure: str
    unit: str
    ours: float
    target: tuple[str, float] | None = None
    against: str = ""
    theirs: float | None = None
    ratios: tuple[float, ...] = ()

    @property
    def ratio(self):
        return median(self.ratios) if self.ratios else None

    @property
    def met(self):
        if self.target is None:
            return None
        relation, bound = self.target
        return _RELATIONS[relation](self.ratio if self.ratios else self.ours, bound)

    def as_json(self):
        return {**asdict(self), "ratio": self.ratio, "met": self.met}


def compare(measure, unit, ours, against, theirs, target=None):
    """`ours` and `theirs` hold one figure for each round."""
    ratios = tuple(mine / other for mine, other in zip(ours, theirs, strict=True))
    return Row(measure, unit, median(ours), target, against, median(theirs), ratios)


def table(rows):
    lines = [["Measure", "Ours", "Theirs", "Ratio", "Target", "Result"], ["---"] * 6, *map(_cells, rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row):
    target = ""
    if row.target:
        target = f"{row.target[0]} {row.target[1]:g}" + ("" if row.ratios else _suffix(row.unit))
    return [
        row.measure,
        _figure(row.ours) + _suffix(row.unit),
        f"{_figure(row.theirs)}{_suffix(row.unit)} ({row.against})" if row.ratios else "",
        _figure(row.ratio) if row.ratios else "",
        target,
        {True: "met", False: "**missed**", None: ""}[row.met],
    ]


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _suffix(unit):
    return unit if unit in ("%", "/s") else f" {unit}"
