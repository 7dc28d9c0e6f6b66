"""The `srgrad` command."""

import atexit
import gc
import os

# Imports make many objects that live to the end, and looking for garbage among them is time lost.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

# Arrow's own allocator reserves a gigabyte at once, and keeps what an upload has used. Arrow reads this
# variable when it is imported.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
