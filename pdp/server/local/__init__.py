"""The local listener: gRPC and JSON on one address, from one event loop, for a gateway in the same pod."""

import os

# h2corn's allocator reads this when it is loaded. With huge pages it holds 6 MB at rest, for 1 MB of data.
os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
