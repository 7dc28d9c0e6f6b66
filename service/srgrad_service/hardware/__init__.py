"""The machine's cores and GPUs, as worker processes share them."""
