"""What is left in residuals: bumps, edges and waves, and the parts of a model that could take them up."""
