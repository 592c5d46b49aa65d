import pytest

from pdp.core.caps import Cap, CapMode, CapOverrides, Caps, Reading, decide
from pdp.core.serving import Serving

NOW = 1_798_200_000
CAPS = Caps(Cap(80, CapMode.SOFT), Cap(90, CapMode.HARD))


def reading(window="five_hour", utilization=None, rejected=False, resets_in=None, age=0):
    return Reading(window, utilization, rejected, None if resets_in is None else NOW + resets_in, NOW - age)


def verdict(*readings, caps=CAPS, **serving):
    return decide(caps, Serving(**serving), readings, NOW)


@pytest.mark.parametrize("percent", range(1, 101))
def test_a_fraction_reaches_its_own_percentage_and_no_higher(percent):
    caps = Caps(Cap(percent, CapMode.SOFT))
    assert verdict(reading(utilization=percent / 100), caps=caps).blocked
    assert not verdict(reading(utilization=percent / 100 - 0.0001), caps=caps).blocked


@pytest.mark.parametrize(
    ("window", "blocked", "stop"),
    [
        ("five_hour", True, False),
        ("seven_day", True, True),
        ("seven_day_opus", True, True),
        ("seven_days", False, False),
    ],
)
def test_each_window_falls_under_its_cap(window, blocked, stop):
    assert verdict(reading(window, 0.95))[:2] == (blocked, stop)


@pytest.mark.parametrize("cap", [Cap(0, CapMode.HARD), Cap(80, CapMode.OFF)])
def test_a_cap_needs_a_percentage_and_a_mode_even_for_a_rejection(cap):
    assert not verdict(reading(utilization=1, rejected=True), caps=Caps(cap)).blocked


def test_the_window_that_clears_last_is_reported_and_any_hard_one_stops():
    found = verdict(reading("five_hour", 0.85, resets_in=900), reading("seven_day", 0.95, resets_in=60))
    assert (found.stop, found.window, found.retry_at) == (True, "five_hour", NOW + 900)
    assert found.message == "The five_hour window is 85% used and the cap is 80%; retry at 2026-12-25 12:15:00 UTC."


def test_a_rejection_is_not_blamed_on_the_numbers():
    assert verdict(reading(utilization=0.1, rejected=True)).message.startswith("The provider refused a call")


@pytest.mark.parametrize(
    ("resets_in", "age", "blocked"),
    [
        (1, 0, True),
        (0, 0, False),
        (10**6, 10_799, True),
        (10**6, 10_800, False),
        (None, 3599, True),
        (None, 3600, False),
    ],
)
def test_freshness(resets_in, age, blocked):
    assert verdict(reading(utilization=1, resets_in=resets_in, age=age)).blocked is blocked


def test_the_serving_settings_bound_freshness():
    assert verdict(reading(utilization=1, resets_in=10**6), reading_trust_seconds=60).retry_at == NOW + 60
    assert verdict(reading(utilization=1), undated_reading_seconds=70).retry_at == NOW + 70


def test_null_inherits_and_zero_overrides():
    assert str(mixed := CAPS.overridden(CapOverrides(week_pct=0))) == "5h=80%/soft week=off"
    assert [CAPS.overridden(CapOverrides()).source, mixed.source] == ["env", "db+env"]
    assert CAPS.overridden(CapOverrides(1, 2)).source == "db"
