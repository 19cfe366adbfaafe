"""Division of a mosaic into blocks, and of a block into tiles."""
