"""Boxes, georeferencing, scanlines and spatial indices."""
