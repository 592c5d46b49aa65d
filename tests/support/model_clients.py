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
