import json

import pytest

from pdp.core.errors import Invalid
from pdp.core.serving import CATALOG, Serving, check_overrides, export_document, import_document, preview_digest

PROMISED = {
    "max_batch_size": (1000, 1, 10_000),
    "reading_trust_seconds": (10_800, 60, 604_800),
    "undated_reading_seconds": (3600, 60, 86_400),
    "decision_log_percent": (100, 0, 100),
    "budget_warn_percent": (80, 1, 100),
}


def test_each_setting_has_its_default_and_takes_exactly_its_range():
    assert list(CATALOG) == list(Serving._fields) == list(PROMISED)
    for name, (default, least, most) in PROMISED.items():
        assert getattr(Serving(), name) == default
        for value in (least, most):
            assert check_overrides({name: value}) == {name: value}
        for value in (least - 1, most + 1, True, None, str(default), default + 0.5):
            with pytest.raises(Invalid, match=f"{name} must be a whole number from {least} to {most}"):
                check_overrides({name: value})


def test_the_digest_covers_the_overrides_the_baseline_and_the_revision_but_not_their_order():
    both = {"max_batch_size": 1000, "budget_warn_percent": 5}
    digest = preview_digest(both, Serving(), 1)
    assert digest == preview_digest(dict(reversed(both.items())), Serving(), 1)
    assert digest != preview_digest({"budget_warn_percent": 5}, Serving(), 1)
    assert digest != preview_digest(both, Serving(max_batch_size=9), 1)
    assert digest != preview_digest(both, Serving(), 2)


def test_an_import_reads_an_export():
    assert import_document(export_document({"decision_log_percent": 0}, ["A"])) == {"decision_log_percent": 0}
    assert import_document('{"format": 1.0, "overrides": {"max_batch_size": 5e2}}') == {"max_batch_size": 500}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "JSON"),
        ('{"format": 1,\n"overrides": {', "line 2"),
        ("[" * 50_000, "JSON"),
        ("[]", '"format"'),
        ('{"format": true, "overrides": {}}', '"format"'),
        ('{"format": "1", "overrides": {}}', "without quotes"),
        ('{"format": 1, "overrides": {"max_batch_size": 1.5}}', "max_batch_size must be"),
        ('{"format": 1}', '"overrides"'),
        ('{"format": 2, "new": 1}', "newer format"),
        (
            '{"format": 1, "overrides": {"max_batch_size": 1, "max_batch_size": 2}}',
            "'max_batch_size' is given twice",
        ),
        ('{"format": 1, "overrides": {"max_batch_size": NaN}}', "max_batch_size must be"),
        (json.dumps({"format": 1, "overrides": {"\ud800\x1b": 1}}), r"'\\ud800\\x1b' is not"),
        (" " * 70_000, "64 KiB"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_bad_import_names_its_fault(text, words):
    with pytest.raises(Invalid, match=words):
        import_document(text)
