"""The `srgrad` command."""
