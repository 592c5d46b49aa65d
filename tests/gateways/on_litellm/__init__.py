"""Through the real LiteLLM proxy, on the files of deploy/litellm. It starts slowly, so the tests share one."""
