"""A LiteLLM callback that has pdp's hooks and does nothing in them: what LiteLLM itself spends on having one."""

from litellm.integrations.custom_logger import CustomLogger


class Idle_PROXY_Callback(CustomLogger):
    async def async_pre_call_hook(self, *_, **__):
        pass

    async_pre_call_deployment_hook = async_pre_call_hook
    async_post_call_success_deployment_hook = async_pre_call_hook
    async_post_call_response_headers_hook = async_pre_call_hook
    async_log_success_event = async_pre_call_hook

    async def async_filter_deployments(self, model, healthy_deployments, *_, **__):
        return healthy_deployments


callback = Idle_PROXY_Callback()
