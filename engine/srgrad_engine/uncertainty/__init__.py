"""How well the rows determine a fitted theta: covariances, intervals, bands and reports."""
