"""A call's tokens and money, as the arguments of Admit, Settle and Correct.

Money is LiteLLM's wherever it has a price, since it knows which deployment stands behind a name. Where it is left
out, the sidecar prices the tokens.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from pdp.client import ModelUsage
from pdp.formats.answers import Tokens
from pdp.formats.charges import Charger, reported_charge
from pdp.formats.prompts import OtherModel
from pdp.formats.routes import Kind
from pdp.gateways.litellm.models import Model, model_named
from pdp.gateways.litellm.outcome import Outcome
from pdp.gateways.litellm.proxy import providers_id
from pdp.gateways.litellm.request import Request


def _used(tokens: Tokens, micro_usd: int | None) -> dict[str, Any]:
    return tokens.amounts() | {"micro_usd": micro_usd}


NOTHING = _used(Tokens(), 0)


@dataclass(frozen=True)
class Amounts:
    request: Request
    team_id: str | None
    default_output: int
    charger: Charger

    def model(self, name: str) -> Model:
        return model_named(name, self.team_id)

    def estimate(self, name: str, others: Sequence[OtherModel]) -> dict[str, Any]:
        tier = self.request.prompt.service_tier
        return {
            "model": name,
            **self._most(name),
            "other_models": [
                ModelUsage(other.name, **self._most(other.name, other), service_tier=tier, fallback=other.fallback)
                for other in others
            ],
            "service_tier": tier,
            "kind": "media" if self.request.kind is Kind.MEDIA else "",
            "free": self.model(name).is_free
            and all(other.free or self.model(other.name).is_free for other in others),
        }

    def settlement(self, caller: Hashable, admitted: str, served: str, outcome: Outcome) -> dict[str, Any]:
        """`served` is the model that answered: the one that was admitted, or one of its fallbacks."""
        prompt, writes = self.request.prompt, self.request.kind is not Kind.EMBEDDING
        charge = self.charger.charge(
            caller, served, prompt, outcome.answer, outcome.seconds, self.default_output * writes
        )
        tier, estimated = charge.service_tier or prompt.service_tier, charge.estimated
        tokens = {served: charge.used, **charge.other_models}
        money = {name: self.model(name).cost(used, tier, outcome.deployment) for name, used in tokens.items()}
        if money[served] is not None:
            # Media, and some rerankers, are priced by something other than tokens.
            by_unit = self.request.kind is not Kind.GENERATION
            if self.request.kind is Kind.MEDIA and estimated:
                tokens[served] = Tokens()
            # LiteLLM prices only a part of a call that was cut short, and an advisor's tokens as the first model's.
            if outcome.recorded_cost and (by_unit or not (estimated or charge.other_models)):
                money[served], estimated = outcome.recorded_cost, False
            elif by_unit and estimated:
                money[served] = self._most(served)["micro_usd"]
        amounts = {name: _used(used, money[name]) for name, used in tokens.items()}
        return {
            **amounts.pop(admitted, NOTHING),
            "other_models": [ModelUsage(name, **used, service_tier=tier) for name, used in amounts.items()],
            "service_tier": charge.service_tier,
            "estimated": estimated,
            "reference": charge.reference and providers_id(charge.reference),
        }

    def correction(self, outcome: Outcome) -> dict[str, Any] | None:
        """If a fetch has shown what a background response used."""
        answer = outcome.answer
        if not answer.corrects:
            return None
        charge = reported_charge("", self.request.prompt, answer)
        used = _used(charge.used, outcome.recorded_cost or None)
        return {"reference": providers_id(answer.background_id), "service_tier": charge.service_tier, **used}

    def _most(self, name: str, other: OtherModel | None = None) -> dict[str, Any]:
        if other and other.free:
            return {"tokens": 0, "micro_usd": 0}
        prompt, model = self.request.prompt, self.model(name)
        read, written = prompt.input_tokens, 0
        if self.request.kind is not Kind.EMBEDDING:
            written = prompt.output_tokens(self.default_output, other)
            written = min(written, prompt.answers * (model.max_output or written))
        most = (
            Tokens(output=written, cache_write_1h=read)
            if prompt.caches_for_an_hour
            else Tokens(read, output=written)
        )
        money = model.dearest(most, prompt.service_tier, self.request.units)
        return {**prompt.input_amounts(read), "output_tokens": written, "micro_usd": money}
