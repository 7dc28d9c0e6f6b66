"""The srgrad HTTP service. Internal: its public surface is the `srgrad` command and the routes."""
