"""Losses, predictions and derivatives at given thetas, on any back end."""
