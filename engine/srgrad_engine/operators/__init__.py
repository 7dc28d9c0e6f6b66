"""The operator table: what each operator is called, what it computes and what its derivative is."""
