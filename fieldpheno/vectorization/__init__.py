"""Conversion of clustered votes to the polygons of leaves, plants and weed patches."""
