"""Dropping the terms of fitted models, and rounding their constants, as far as the data allow."""
