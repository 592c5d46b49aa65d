import pytest

from bench import Broken, h2load
from bench.report import Row, compare, table
from bench.rounds import alternate, percentile, worst_window_median


def test_rounds_turn_their_order_round_and_keep_no_warm_up():
    order = []

    def contender(name):
        return lambda number: order.append(name) or f"{name}{number}"

    results = alternate({"a": contender("a"), "b": contender("b")}, 3, warm_up=True)
    assert "".join(order) == "ab" + "ab" + "ba" + "ab"
    assert results == {"a": ["a0", "a1", "a2"], "b": ["b0", "b1", "b2"]}


def test_percentiles_are_by_nearest_rank():
    values = list(range(1000, 0, -1))
    assert [percentile(values, percent) for percent in (50, 99, 100)] == [500, 990, 1000]
    assert percentile([7], 99) == 7


def test_the_ratio_is_the_median_of_paired_ratios_and_not_the_ratio_of_medians():
    row = compare("p50", "µs", [100, 300, 330], "floor", [100, 150, 300], ("≤", 1.15))
    assert (row.ours, row.theirs, row.ratio, row.met) == (300, 150, 1.1, True)


@pytest.mark.parametrize("slow_from", [0, 1_250_000, 2_700_000])
def test_a_slow_spell_is_found_wherever_it_falls(slow_from):
    timings = [(at, 900 if 0 <= at - slow_from < 300_000 else 200) for at in range(0, 3_000_000, 1000)]
    assert worst_window_median(timings) == 900


def test_a_window_is_judged_by_its_median_and_may_be_short_or_empty():
    assert worst_window_median([(0, 200), (1000, 50_000), (60_000, 200)]) == 200
    assert worst_window_median([(0, 2_000_000), (2_000_000, 200)]) == 2_000_000


def test_the_table_marks_each_target_met_or_missed():
    rows = [
        compare("Calls", "/s", [1249], "Cerbos", [1000], ("≥", 1.26)),
        compare("p50", "µs", [150], "OPA", [100]),
        Row("Idle", "%", 1.5, ("<", 2)),
        Row("Waits", "%", 1, ("<", 1)),
    ]
    assert table(rows).splitlines()[2:] == [
        "| Calls | 1,249/s | 1,000/s (Cerbos) | 1.25 | ≥ 1.26 | **missed** |",
        "| p50 | 150 µs | 100 µs (OPA) | 1.5 |  |  |",
        "| Idle | 1.5% |  |  | < 2% | met |",
        "| Waits | 1% |  |  | < 1% | **missed** |",
    ]


def test_a_call_counts_only_if_its_whole_reply_came():
    call = h2load.Call("http://server/Allows", b"", h2load.GRPC, reply_bytes=30)
    summary = (
        "requests: 10 total, 10 started, 10 done, {} succeeded, 0 failed, 0 errored, 0 timeout\n"
        "traffic: 900B (900) total, 90B (90) headers (space savings 90.00%), 300B ({}) data\n"
    )
    h2load.check_summary(summary.format(10, 300), call, 10)
    with pytest.raises(Broken, match="270 bytes"):
        h2load.check_summary(summary.format(10, 270), call, 10)
    with pytest.raises(Broken, match="1 of 10"):
        h2load.check_summary(summary.format(9, 300), call, 10)
