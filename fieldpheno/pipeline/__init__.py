"""Orchestration of a run from mosaic to GeoPackage. No other package imports Dask."""
