"""Writing and reading results as GeoPackages, with their QGIS styles and project."""
