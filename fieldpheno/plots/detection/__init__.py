"""Detection of a trial's plots in a mosaic: seeds, then lattices, then the grid that fits the counts."""
