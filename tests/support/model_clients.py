"""The official clients, and plain HTTP for what they would not send, pointed at a gateway on loopback."""

import json
from http.client import HTTPConnection

import anthropic
import openai


def openai_client(url, key):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=120, http_client=http)


def anthropic_client(url, key):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0, timeout=120, http_client=http)


def prompt(model, text="Hello", **options):
    """Arguments that both clients take."""
    return {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 100, **options}


def send(url, key, path, body, headers=(), method="POST"):
    """The status and the text. `headers` are pairs, so that one can be repeated."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    standard = {"authorization": f"Bearer {key}", "content-type": "application/json", "content-length": len(data)}
    connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
    try:
        connection.putrequest(method, path)
        for name, value in [*(pair for pair in standard.items() if pair[0] not in dict(headers)), *headers]:
            connection.putheader(name, value)
        connection.endheaders(data)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def gemini_client(url, key, **options):
    from google import genai  # Slow to import, and few tests need it.

    options |= {"base_url": url, "client_args": {"trust_env": False}, "retry_options": {"attempts": 1}}
    return genai.Client(api_key=key, vertexai=False, http_options=options)


def bedrock_client(url, key):
    """Unsigned, with the key as a bearer token, so that it looks for no credentials."""
    import boto3
    import botocore.config

    config = botocore.config.Config(signature_version=botocore.UNSIGNED, retries={"max_attempts": 0}, proxies={})
    session = boto3.Session(aws_access_key_id="mock", aws_secret_access_key="mock", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=url, config=config)
    client.meta.events.register(
        "before-send", lambda request, **_: request.headers.update(authorization=f"Bearer {key}")
    )
    return client
