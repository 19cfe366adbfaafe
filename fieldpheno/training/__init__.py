"""Training of the segmentation networks on labeled images. A run never imports this package."""
