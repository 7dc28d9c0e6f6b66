"""Losses, as more nodes on the graph of the model."""
