"""Optimizers that run in native code, without the GIL."""
