"""From a line of the log back to the request that it records."""

from typing import Any

from pdp.engine.records import DecisionRecord
from pdp.v1 import decision_pb2, meter_pb2

_OF_ADMIT = {"other_models", "service_tier", "free", "unpriced"}
_OF_SETTLE = {"used", "other_models", "service_tier"}


def caller_of(line: DecisionRecord) -> decision_pb2.Caller:
    caller = decision_pb2.Caller(team=line.get("team", ""), user=line.get("user", ""), groups=line.get("groups"))
    if "key_allow" in line:
        caller.key_allow.CopyFrom(decision_pb2.ModelList(models=line["key_allow"]))
    return caller


def model_of(line: DecisionRecord) -> str:
    """As it was asked for, since the new config may resolve it differently. 0.1.0 logged only one name."""
    return line.get("asked_model") or line.get("model", "")


def admit_of(line: DecisionRecord, with_estimate: bool) -> meter_pb2.AdmitRequest:
    fields = _fields(line, _OF_ADMIT)
    if with_estimate:
        omitted = line.get("estimate_omits", ())
        fields["estimate"] = {name: amount for name, amount in line["estimate"].items() if name not in omitted}
    if "kind" in line:
        fields["kind"] = f"CALL_KIND_{line['kind'].upper()}"
    return meter_pb2.AdmitRequest(caller=caller_of(line), model=model_of(line), **fields)


def settle_of(line: DecisionRecord) -> meter_pb2.SettleRequest:
    """It serves for a Correct too."""
    return meter_pb2.SettleRequest(**_fields(line, _OF_SETTLE))


def _fields(line: Any, names: set[str]) -> dict[str, Any]:
    return {name: line[name] for name in line.keys() & names}
