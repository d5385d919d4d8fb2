"""The HTTP port, and the client and reply reader that the model ports share with it."""

import os

# The client's allocator reads this at import. With huge pages, it would hold megabytes in each process that uses it.
os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
