# litellm --config config.yaml, with PDP_LITELLM_ADDRESS set. See docs/litellm.md.
litellm_settings:
  # All that an existing proxy needs.
  callbacks: [pdp.gateways.litellm.callback]

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
  # In place of LiteLLM's virtual keys, so that the example needs no database.
  custom_auth: example_keys.authenticate

router_settings:
  # Tried only for teams that may use the second model.
  fallbacks: [{claude-haiku-4-5: [claude-opus-4-6]}]

model_list:
  - model_name: claude-haiku-4-5
    litellm_params: {model: anthropic/claude-haiku-4-5, api_base: "http://127.0.0.1:8000", api_key: mock}
    # Optional: a name for this subscription, whose usage caps then apply. Never the secret.
    model_info: {pdp_credential: claude-main}
  - model_name: claude-opus-4-6
    litellm_params: {model: anthropic/claude-opus-4-6, api_base: "http://127.0.0.1:8000", api_key: mock}
  - model_name: llama-3
    litellm_params:
      model: hosted_vllm/llama-3
      api_base: http://127.0.0.1:8000/v1
      api_key: mock
      # A budget needs a price: here, in dollars a token, or in the sidecar's config.
      input_cost_per_token: 0.000001
      output_cost_per_token: 0.000002
