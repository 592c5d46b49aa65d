import pytest

from pdp.core.errors import Invalid
from pdp.core.names import check_name

# One character, which NFC writes as two.
QA = "\N{DEVANAGARI LETTER QA}"


def test_an_accepted_name_is_accepted_again_when_it_is_read_back():
    name = check_name(QA * 127)
    assert len(name) == 254 and check_name(name) == name


def test_a_name_that_normalizing_makes_too_long_is_refused():
    with pytest.raises(Invalid, match="team is longer than 255 characters"):
        check_name(QA * 128, "team")
