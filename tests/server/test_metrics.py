from concurrent.futures import ThreadPoolExecutor
from math import inf

from prometheus_client.parser import text_string_to_metric_families

from harness.policies import allow, policy, save
from harness.sidecars import status
from harness.waiting import eventually, free_port
from pdp import __version__
from pdp.v1 import decision_pb2 as pb


def scrape(sidecar, name):
    """The metric's values, by the values of its labels in the order of their names."""
    samples = (s for family in text_string_to_metric_families(sidecar.http("/metrics")[1]) for s in family.samples)
    return {tuple(dict(sorted(s.labels.items())).values()): s.value for s in samples if s.name == name}


def question(model):
    return pb.Question(allows={"caller": {"team": "ml"}, "model": model})


def test_decisions_are_counted_by_method_and_reason_however_they_were_asked(start):
    sidecar = start()
    sidecar.client.allows(team="ml", model="small")
    sidecar.decisions.Decide(pb.DecideRequest(questions=[question("small"), question("large")]))
    list(sidecar.decisions.DecideStream(iter([pb.DecideStreamRequest(question=question("large"))])))
    sidecar.client.filter_models(team="ml", models=["small", "large"])
    sidecar.client.team_limits(team="other")
    sidecar.client.usage_cap()
    sidecar.client.admit(team="ml", model="large")
    assert scrape(sidecar, "pdp_decisions_total") == {
        ("true", "Allows", "policy_allows"): 2,
        ("false", "Allows", "policy_denies"): 2,
        ("false", "FilterModels", "some_removed"): 1,
        ("true", "TeamLimits", "ungoverned"): 1,
        ("true", "UsageCap", "under_cap"): 1,
        ("false", "Admit", "policy_denies"): 1,
    }


def test_no_count_is_lost_between_threads(start):
    sidecar, batch = start(), pb.DecideRequest(questions=[question("small")] * 1000)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sidecar.decisions.Decide, [batch] * 40))
    assert sum(scrape(sidecar, "pdp_decisions_total").values()) == 40_000
    assert scrape(sidecar, "pdp_request_duration_seconds_count") == {("Decide",): 40}
    buckets = list(scrape(sidecar, "pdp_request_duration_seconds_bucket").values())
    assert buckets == sorted(buckets) and (buckets[0], buckets[-1]) == (0, 40)


def test_no_label_comes_from_request_text(start):
    sidecar = start()
    sidecar.client.allows(team="canary", user="canary", model="canary")
    sidecar.client.admit(team="canary", model="canary", credential="canary", request_id="canary")
    sidecar.client.team_limits(team="canary")
    with status("INVALID_ARGUMENT"):
        sidecar.decisions.Allows(pb.AllowsRequest(caller={"team": "canary" * 99}, model="m"))
    with status("UNIMPLEMENTED"):
        sidecar.channel.unary_unary("/pdp.v1.DecisionService/canary")(b"")
    assert "canary" not in sidecar.http("/metrics")[1]
    assert scrape(sidecar, "pdp_errors_total") == {("INVALID_ARGUMENT", "Allows"): 1}
    assert scrape(sidecar, "pdp_open_tickets") == {(): 1}


def test_reloads_and_the_snapshot_in_force_can_be_followed(start):
    sidecar = start()
    first = {(sidecar.healthz()["snapshot"], __version__): 1}
    file = sidecar.folder / "policies/p.yaml"

    file.write_text("kind: [")
    failing = {("files",): 1, ("database",): 0, ("metering",): 0, ("pruning",): 0}
    eventually(lambda: scrape(sidecar, "pdp_source_failing") == failing)
    assert scrape(sidecar, "pdp_reloads_total")["failure", "files"] >= 1
    assert scrape(sidecar, "pdp_snapshot_info") == first

    save(file, policy("a", allow("small"), team="a"), policy("b", allow("small"), team="b"))
    eventually(lambda: scrape(sidecar, "pdp_reloads_total")["success", "files"] == 2)
    assert scrape(sidecar, "pdp_source_failing")["files",] == 0
    assert scrape(sidecar, "pdp_policies") == {(): 2}
    assert scrape(sidecar, "pdp_snapshot_info") == {(sidecar.healthz()["snapshot"], __version__): 1} != first


def test_a_database_that_was_never_read_is_infinitely_old(start, clock):
    sidecar = start(database=f"postgresql://pdp@127.0.0.1:{free_port()}/pdp", clock=clock, ttl=20)
    clock.advance(9)
    assert scrape(sidecar, "pdp_source_age_seconds") == {("files",): 9, ("database",): inf}
    failing = {("files",): 0, ("database",): 1, ("metering",): 1, ("pruning",): 0}
    assert scrape(sidecar, "pdp_source_failing") == failing
    assert scrape(sidecar, "pdp_ttl_seconds") == {(): 20}
