"""Clustering of votes into leaves and plants. Imports no GIS library, Dask or pydantic."""
