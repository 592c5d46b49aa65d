"""Ask a sidecar about a model, then meter one request.

Start a sidecar with `make run`, then: python examples/client.py [ADDRESS]
"""

import asyncio
import sys

from pdp.client import DEFAULT_ADDRESS, AsyncClient, Client, Error, Refused


def check_access(address: str) -> None:
    with Client(address) as pdp:
        for model in ("sonnet", "opus"):
            decision = pdp.allows(team="research", user="kim", model=model)
            print(f"{decision.model}: {'allowed' if decision else f'denied by {decision.denied_by}'}")


async def meter(address: str) -> None:
    async with AsyncClient(address) as pdp:
        try:
            # Reserve the most that the request can use.
            async with pdp.metered(team="research", model="sonnet", input_tokens=1500, output_tokens=500) as usage:
                # Call the provider here, then report what it really used. The sidecar works out the cost.
                usage.input_tokens, usage.output_tokens = 700, 150
            print(f"settled {usage.input_tokens + usage.output_tokens} tokens")
        except Refused as refusal:
            print(f"refused with {refusal.admission.http_status}: {refusal}")


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_ADDRESS
    try:
        check_access(address)
        asyncio.run(meter(address))
    except Error as error:
        sys.exit(f"No answer from the sidecar at {address}: {error}")
