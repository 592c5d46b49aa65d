"""The calls that LiteLLM makes for itself while it serves a request: a classifier's, a guardrail's, a cache's."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pdp.formats.answers import Answer
from pdp.formats.apis import ModelApi
from pdp.formats.charges import ModelShare
from pdp.units import Units


class Served(NamedTuple):
    # LiteLLM's name for the model, or with no deployment, the provider's.
    model: str
    deployment: str
    provider: str
    # As its answer names it.
    answered_model: str = ""


class SideCalls:
    def __init__(self) -> None:
        self._used: dict[Served, Units] = {}
        self._ids: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._used)

    def add(self, id: str, served: Served, reader: ModelApi, response: Mapping[str, Any]) -> None:
        """A call that LiteLLM translates between APIs is shown twice, under one id."""
        reader.read(response, answer := Answer())
        if answer.units and id not in self._ids:
            self._ids.add(id)
            served = served._replace(answered_model=answer.model)
            self._used[served] = self._used.get(served, Units()) + answer.units

    def shares(self) -> Iterator[tuple[Served, ModelShare]]:
        return ((served, ModelShare(served.model, units)) for served, units in self._used.items())
