"""The one function that Dask is given.

The scheduler loads every task that it is sent. With the work left as bytes, it imports no kernel. The
bytes are made by the service from its own objects, never taken from a request.
"""

import pickle
from typing import Any


def run(work: bytes) -> Any:
    return pickle.loads(work)()
