"""One module for each API. To add one, subclass ModelApi, and give it rows in the table of routes.py."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from pdp.formats.answers import Answer, Json
from pdp.formats.prompts import Prompt, read_prompt


class ModelApi(ABC):
    """It keeps no state, so one object serves every call."""

    # Matches a whole server-sent event of which `read` would only note the text, as `text_event` makes it.
    only_text: re.Pattern[bytes] | None = None

    def prompt(self, fields: Json) -> Prompt:
        """What a request asks for. It never raises, however odd the request is."""
        return read_prompt(fields)

    def asking_for_usage(self, body: bytes, fields: Json, provider: str, path: str, model: str) -> bytes | None:
        """The request, changed so that its answer reports usage, if it must be. `model` is what will run."""
        return None

    def query_for_usage(self, path: str, query: str) -> str:
        """The query to send with such a change, since a client may have chosen an API version that refuses it."""
        return query

    def is_only_usage(self, event: Json) -> bool:
        """Whether this is the event that such a change adds."""
        return False

    def read_headers(self, headers: Mapping[str, str], answer: Answer) -> None:  # noqa: B027
        """After the body, since they count in place of it."""

    def read(self, event: Json, answer: Answer) -> None:
        """A whole answer, or one event of a stream. One that is malformed leaves the call's usage unknown."""
        if event.get("error") or event.get("type") == "error":
            answer.failed = True
        try:
            self._read(event, answer)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            answer.final = False
            answer.fault = str(error) if isinstance(error, ValueError) else "it does not have the API's form"

    @abstractmethod
    def _read(self, event: Json, answer: Answer) -> None: ...
