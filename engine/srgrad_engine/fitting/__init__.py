"""Local fits: from each item's start to the nearest optimum, on any back end."""
