"""Integrating differential equations, and stepping recurrences, with their derivatives by theta."""
