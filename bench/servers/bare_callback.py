"""A LiteLLM callback that reads nothing, and only sends the same Admit and Settle for every call."""

import os

from litellm.integrations.custom_logger import CustomLogger

from bench import require
from pdp.client import AsyncClient


class BareCallback(CustomLogger):
    def __init__(self):
        super().__init__()
        self._client, self._tickets = AsyncClient(os.environ["PDP_LITELLM_ADDRESS"], local=True), {}

    async def async_pre_call_hook(self, data, **_):
        admission = await self._client.admit(team="ml", model=data["model"], input_tokens=10, output_tokens=1000)
        require(admission.ticket, f"Admit gave no ticket: {admission.message}")
        self._tickets[data["litellm_call_id"]] = admission.ticket

    async def async_log_success_event(self, kwargs, **_):
        await self._client.settle(ticket=self._tickets.pop(kwargs["litellm_call_id"]), input_tokens=10)


callback = BareCallback()
