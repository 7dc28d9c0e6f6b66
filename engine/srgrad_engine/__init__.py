"""Expressions, their derivatives and the kernels that run them. Internal: use the HTTP API or `srgrad`."""
