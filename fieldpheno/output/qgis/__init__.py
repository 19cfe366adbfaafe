"""The QGIS styles, relations and project that are stored in a result."""
