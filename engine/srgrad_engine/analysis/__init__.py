"""The questions one can ask of a model on chosen rows."""
