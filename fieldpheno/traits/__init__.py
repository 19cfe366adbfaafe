"""Trait measurement of leaves, plants, weeds and plots, in true ground units."""
