"""Schema errors in the author's terms."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pdp.core.names import quoted, suggestion
from pdp.policy.problems import MAX_PROBLEMS, Problem
from pdp.policy.tree import Document

FieldPath = Sequence[str | int]

_WORDING = {
    "missing": "is required",
    "model_type": "must be a mapping of fields",
    "dict_type": "must be a mapping",
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be text",
    "string_unicode": "has a character that is not printable",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_too_long": "is longer than {max_length} characters",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "value_error": "{error}",
}


def faults(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[FieldPath, str]]:
    """Each fault's place and wording. Values are not repeated, since one may be a misplaced secret."""
    if error.error_count() > 10 * MAX_PROBLEMS:  # pydantic can only list all of them at once.
        yield [], f"has {error.error_count():,} faults, too many to list"
        return
    for detail in error.errors(include_url=False):
        path, message = [step for step in detail["loc"] if step != "[key]"], _wording(model, detail)
        if any(isinstance(text, str) and "\N{NO-BREAK SPACE}" in text for text in (*path[-1:], detail["input"])):
            message += "; it has a no-break space, which YAML does not take for a space"
        yield path, message


def located(file: str, document: Document, path: FieldPath, message: str, context: str = "") -> Problem:
    text = f"{field_name(path) or 'the document'} {message}"
    return Problem(file, document.line_of(path), f"{context}: {text}" if context else text)


def field_name(path: FieldPath) -> str:
    def spelled(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        return "." + (step if step.isprintable() and 0 < len(step) <= 80 and " " not in step else quoted(step))

    return "".join(map(spelled, path)).removeprefix(".")


def _wording(model: type[BaseModel], detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        *parent, name = detail["loc"]
        known = _known_fields(model, parent)
        return "is not a known field" + (suggestion(str(name), known) or f"; expected {', '.join(known)}")
    if detail["input"] is None:
        return "is empty"
    if detail["type"] == "too_long":  # pydantic does not always say how long.
        return f"has {len(detail['input'])} entries; the limit is {detail['ctx']['max_length']:,}"
    if template := _WORDING.get(detail["type"]):
        return template.format(**detail.get("ctx", {}))
    return detail["msg"].replace("Input should", "must")


def _known_fields(model: type[BaseModel], path: FieldPath) -> list[str]:
    def fields_of(model: type[BaseModel]) -> dict[str | int, Any]:
        return {field.alias or name: field.annotation for name, field in model.model_fields.items()}

    def model_in(annotation: Any) -> type[BaseModel] | None:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return annotation
        return next(filter(None, map(model_in, get_args(annotation))), None)

    for step in path:
        model = model_in(fields_of(model).get(step)) or model
    return [str(name) for name in fields_of(model)]
