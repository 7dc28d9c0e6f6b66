"""Simplifying trees exactly, without data."""
