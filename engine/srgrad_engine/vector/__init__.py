"""Elementary functions on vectors of float64, written once as LLVM IR for both execution tiers."""
