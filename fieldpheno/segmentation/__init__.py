"""Network inference from pixels to votes. Imports no GIS library, Dask or pydantic."""
