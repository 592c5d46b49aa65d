from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from pdp.core.errors import Invalid
from pdp.core.until import read_until

BERLIN = ZoneInfo("Europe/Berlin")
# The night before the clocks go forward, and already the 27th in Berlin.
NOW = datetime.fromisoformat("2027-03-26T23:30Z").timestamp()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("1h30m", "2027-03-27T01:00Z"),
        (" 1.5h", "2027-03-27T01:00Z"),
        ("2d", "2027-03-28T23:30Z"),
        ("2w", "2027-04-09T23:30Z"),
        ("9:00", "2027-03-27T08:00Z"),
        ("17:00", "2027-03-27T16:00Z"),
        ("2027-03-28", "2027-03-27T23:00Z"),
        ("2027-03-29", "2027-03-28T22:00Z"),
        ("2027-03-29 17:00", "2027-03-29T15:00Z"),
        ("2027-03-29T17:00Z", "2027-03-29T17:00Z"),
        ("2027-03-29T17:00:00-05:00", "2027-03-29T22:00Z"),
    ],
)
def test_what_an_operator_types(text, moment):
    assert read_until(text, NOW, BERLIN) == datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize(
    "text", ["", "2", "-2h", "1M", "01/02/2027", "2027-02-30", "25:00", "0001-01-01", "9" * 5000]
)
def test_anything_else_is_refused(text):
    with pytest.raises(Invalid, match=r"^until"):
        read_until(text, NOW, BERLIN)


def test_the_past_is_judged_in_the_companys_timezone():
    with pytest.raises(Invalid, match="in the past, as it is now 2027-03-27 00:30 CET"):
        read_until("2027-03-27", NOW, BERLIN)
