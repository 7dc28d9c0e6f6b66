"""Linear algebra in native code, for matrices that are too small and too many for a LAPACK call each."""
