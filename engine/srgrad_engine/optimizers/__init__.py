"""Optimizers as state machines: each asks a question about a point, and is told the answer."""
