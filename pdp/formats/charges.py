"""What to charge for a call: what the provider reported, or a fair guess where that never arrived."""

from collections import OrderedDict
from collections.abc import Hashable
from math import ceil
from typing import NamedTuple

from pdp.formats.answers import Answer, Iteration, Tokens
from pdp.formats.prompts import Prompt

# Faster than most models write, so that hanging up just before the usage arrives does not pay.
TOKENS_PER_SECOND = 200
_CHARS_PER_TOKEN = 4
_MAX_REMEMBERED = 10_000
# An estimate errs high, but not by more than this.
_LEAST_SHARE_OF_ESTIMATE = 0.25


class Charge(NamedTuple):
    """The fields of a Settle."""

    used: Tokens
    # By the names that the request gave them.
    other_models: dict[str, Tokens]
    # Empty if the provider did not say.
    service_tier: str = ""
    estimated: bool = False
    # The id by which a later fetch corrects the charge.
    reference: str = ""


class Charger:
    """Remembers the input of each caller's last calls to a model, which is the best guide to that of the next.

    It keeps one call of each size, since an agent makes short side calls between the turns of a conversation.
    """

    def __init__(self) -> None:
        self._last: OrderedDict[Hashable, dict[int, tuple[int, Tokens]]] = OrderedDict()

    def charge(
        self, caller: Hashable, model: str, prompt: Prompt, answer: Answer, seconds: float, default_output: int
    ) -> Charge:
        """For a call that has ended, in whatever way. `default_output` is 0 for a kind of call with no output."""
        key = caller, model
        reported = answer.tokens if answer.tokens and answer.tokens.all_input else None
        if reported:
            self._last.setdefault(key, {})[prompt.input_tokens.bit_length()] = prompt.input_tokens, reported
            self._last.move_to_end(key)
            if len(self._last) > _MAX_REMEMBERED:
                self._last.popitem(last=False)
        if answer.final and answer.tokens and any(answer.tokens):
            return reported_charge(model, prompt, answer)
        if answer.failed and not answer.output_chars:
            return Charge(Tokens(), {})
        if answer.background_id:
            whole = Tokens(prompt.input_tokens, output=prompt.output_tokens(default_output))
            return Charge(whole, {}, estimated=True, reference=answer.background_id)
        seen = max(ceil(answer.output_chars / _CHARS_PER_TOKEN), answer.tokens.output if answer.tokens else 0)
        output = max(seen, ceil(seconds * TOKENS_PER_SECOND)) if default_output else 0
        if prompt.max_output:
            output = min(output, prompt.output_tokens(default_output))
        used = (reported or self._likely_input(key, prompt.input_tokens))._replace(output=output)
        return Charge(used, {}, answer.service_tier, estimated=True)

    def _likely_input(self, key: Hashable, estimate: int) -> Tokens:
        if key not in self._last:
            return Tokens(estimate)
        last_estimate, last = min(self._last[key].values(), key=lambda call: abs(call[0] - estimate))
        total = ceil(estimate * min(1, max(_LEAST_SHARE_OF_ESTIMATE, last.all_input / (last_estimate or 1))))
        # What the last call wrote to the cache, this one reads.
        cached = total * last.cached // last.all_input
        return Tokens(total - cached, cached)


def reported_charge(model: str, prompt: Prompt, answer: Answer) -> Charge:
    """The usage in the answer, split among the request's models."""
    runs, total = answer.iterations, answer.tokens or Tokens()
    if any(run.kind == "fallback_message" for run in runs):
        # An attempt that was declined before it wrote anything is not billed.
        runs = [run for run in runs if run.kind != "message" or run.tokens.output]
    # The totals cover the runs that wrote the message, but not an advisor's or a compaction's.
    if not any(run.kind in ("message", "fallback_message") for run in runs):
        runs = [Iteration("message", answer.model, total), *runs]
    by_model: dict[str, Tokens] = {}
    for run in runs:
        name = _as_requested(run, model, prompt)
        by_model[name] = by_model.get(name, Tokens()).plus(run.tokens)
    # Only the totals count searches.
    used = by_model.pop(model, Tokens())._replace(web_searches=total.web_searches)
    return Charge(used, by_model, answer.service_tier)


def _as_requested(run: Iteration, model: str, prompt: Prompt) -> str:
    """A provider may answer under a longer name, such as a dated one, or under one that a gateway hides."""
    tools = [other.name for other in prompt.other_models if not (other.fallback or other.free)]
    fallbacks = [other.name for other in prompt.other_models if other.fallback]
    by_kind = {"advisor_message": tools, "image_gen": tools, "fallback_message": fallbacks}
    names = by_kind.get(run.kind, [model, *fallbacks])
    matching = [name for name in names if run.model.startswith(name)]
    return max(matching, key=len) if matching else next(iter(names), model)
