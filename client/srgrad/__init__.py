"""The wire models of srgrad."""
