"""JSON Schemas for editors, made from the models that read the files."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from pdp.authoring.suite import ExpectedLimits, ScopedLimits, Suite
from pdp.config import Config
from pdp.config.fields import OneOrMany
from pdp.core.serving import CATALOG
from pdp.policy.fields import AsWhole, EmptyIfNull, NotNull
from pdp.policy.schema import GovernancePolicy

FORMATS: dict[str, tuple[type[BaseModel], str]] = {
    "policy": (GovernancePolicy, "Rules that bind a team, a user, a user within a team, a group or everyone."),
    "config": (Config, "The settings of a pdp sidecar."),
    "test": (Suite, "Questions for pdp test, and the answers expected."),
}
# Editors read YAML 1.2, in which 250_000 is text.
_WHOLE = {"type": ["integer", "string"], "pattern": r"^\+?(0|[1-9](_?[0-9])*)(\.[0-9]*)?([eE][-+]?[0-9]+)?$"}


class _AsWritten(GenerateJsonSchema):
    """Describes what a file may say, not what it is turned into."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is AsWhole.func:
            return inner | _WHOLE
        if function is OneOrMany.func:
            return {"anyOf": [inner, inner["items"]]}
        if function is EmptyIfNull.func:
            return {"anyOf": [inner, {"type": "null"}]}
        if function is NotNull.func:
            return dict(next(choice for choice in inner["anyOf"] if choice != {"type": "null"}))
        return inner

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().default_schema(schema)
        # An editor would offer these for insertion, but they only stand for a field that is left out.
        default = described.get("default")
        if default in (None, "", [], {}) or (described.get("type") == "string" and not isinstance(default, str)):
            described.pop("default", None)
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(name: str, indent: int | None = 2) -> str:
    model, description = FORMATS[name]
    schema = model.model_json_schema(schema_generator=_AsWritten, ref_template="#/definitions/{model}")
    definitions = schema.pop("$defs")
    for expected in (ExpectedLimits, ScopedLimits):
        for field in definitions.get(expected.__name__, {}).get("properties", {}).values():
            field.pop("default", None)  # What is left out is not checked.
    if model is Config:
        schema["properties"]["serving"]["anyOf"][0]["propertyNames"] = {"enum": list(CATALOG)}
    # Draft 7 is the one that every editor reads.
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "description": description}
    return json.dumps(head | schema | {"definitions": definitions}, indent=indent) + "\n"
