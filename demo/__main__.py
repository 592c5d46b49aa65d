"""python -m demo: the sidecar, real Envoy and a mock provider, all on loopback."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import openai

from demo import programs, tokens
from demo.provider import Provider


def ask(client, model):
    """The HTTP status, and a line about the answer."""
    try:
        answer = client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello"}])
    except openai.APIStatusError as error:
        wait = error.response.headers.get("retry-after")
        message = error.body["message"] if isinstance(error.body, dict) else error.message
        return error.status_code, f"{type(error).__name__}: {message}" + (f" Retry in {wait} s." if wait else "")
    return 200, answer.choices[0].message.content


def show(client, model, expected, patience=0):
    """Ask until the status is the expected one, for at most `patience` seconds."""
    deadline, calls = time.monotonic() + patience, 1
    while (answer := ask(client, model))[0] != expected and time.monotonic() < deadline:
        calls += 1
        time.sleep(0.2)
    print(f"   {model} -> {answer[0]} {answer[1]}" + (f" (call {calls})" if calls > 1 else ""))
    if answer[0] != expected:
        sys.exit(f"The demo expected status {expected}.")


def edit(policy, old, new):
    print(f"   - {old}\n   + {new}")
    draft = policy.with_name(".draft")
    draft.write_text(policy.read_text().replace(old, new))
    draft.replace(policy)


def main():
    with TemporaryDirectory(prefix="pdp-demo-") as name, Provider() as provider:
        folder = Path(name)
        port = programs.copy_example(folder, provider.server_port)
        policy = folder / "policies/research.yaml"
        client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1",
            api_key=tokens.sign(folder, team="research", sub="kim"),
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        print("Starting the sidecar, Envoy and a mock provider, with the files of deploy/envoy.")
        with programs.sidecar(folder), programs.envoy(folder):
            print("\n1. User kim of team research calls a model that the policy allows.")
            show(client, "claude-haiku-4-5", 200)
            print("\n2. And one that it does not.")
            show(client, "claude-opus-4-6", 403)
            print(f"   The provider has seen only: {', '.join(provider.models)}")
            print("\n3. The policy file is edited. Nothing restarts.")
            edit(policy, 'allow: [haiku, "llama-*"]', 'allow: [haiku, opus, "llama-*"]')
            show(client, "claude-opus-4-6", 200, patience=60)
            print("\n4. The rate is lowered, and kim keeps calling.")
            edit(policy, "rate: {rpm: 120}", "rate: {rpm: 3}")
            show(client, "claude-opus-4-6", 429, patience=60)
    print("\nEverything is stopped and removed. docs/envoy.md has the set-up.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with suppress(KeyboardInterrupt):
        main()
