"""Labeled images from the supported dataset layouts and from corrected results."""
