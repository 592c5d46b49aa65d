"""Stands in for an identity provider: python -m demo.tokens FOLDER TEAM USER prints a token for an hour."""

import json
import secrets
import sys
import time
from pathlib import Path

import jwt


def sign(folder: Path, **claims: object) -> str:
    """With the key in the folder's jwks.json, which the first call makes."""
    keys = folder / "jwks.json"
    if not keys.exists():
        keys.touch(0o600)
        keys.write_text(json.dumps({"keys": [{"kty": "oct", "alg": "HS256", "k": secrets.token_urlsafe(32)}]}))
    standard = {"iss": "https://login.example.com", "aud": "llm-gateway", "exp": int(time.time()) + 3600}
    return jwt.encode(standard | claims, jwt.PyJWKSet.from_json(keys.read_text()).keys[0].key, "HS256")


if __name__ == "__main__":
    if len(sys.argv) != 4 or not Path(sys.argv[1]).is_dir():
        sys.exit("usage: python -m demo.tokens FOLDER TEAM USER")
    print(sign(Path(sys.argv[1]), team=sys.argv[2], sub=sys.argv[3]))
