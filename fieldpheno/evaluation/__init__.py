"""Evaluation of a model on labeled images. A run never imports this package."""
