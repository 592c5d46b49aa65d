"""Keys from EXAMPLE_KEYS, a JSON object such as {"sk-secret": {"team_alias": "research", "user_id": "kim"}}."""

import json
import os

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth

KEYS = json.loads(os.environ["EXAMPLE_KEYS"])


async def authenticate(request, api_key):
    if api_key not in KEYS:
        raise HTTPException(401, "This API key is not known.")
    return UserAPIKeyAuth(api_key=api_key, **KEYS[api_key])
