"""Native code that runs register programs over rows."""
