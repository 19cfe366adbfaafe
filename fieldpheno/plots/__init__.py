"""Trial plots: reading, repair and projection, field books, grids and per-plot statistics."""
