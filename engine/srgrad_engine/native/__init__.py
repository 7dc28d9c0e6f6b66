"""The bridge to numba: how kernels are declared, cached and given raw memory."""
