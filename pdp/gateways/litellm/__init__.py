"""For the LiteLLM proxy: list `pdp.gateways.litellm.callback` under `litellm_settings.callbacks`.

This runs in LiteLLM's process, and uses nothing of the sidecar but its client.
"""

import os

from pdp.gateways.litellm.hooks import PDP_PROXY_Callback
from pdp.gateways.litellm.routes import close_unhooked_routes
from pdp.gateways.litellm.settings import Settings

_settings = Settings.read(os.environ)
close_unhooked_routes(_settings.passes)
callback = PDP_PROXY_Callback(_settings)
