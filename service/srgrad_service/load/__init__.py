"""The load test: optimizers that know the right answers."""
