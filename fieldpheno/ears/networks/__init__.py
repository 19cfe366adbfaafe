"""Networks that classify the points of a plant as ear or non-ear."""
