"""Batches too large for one request, run in chunks that are stored as they finish."""
