"""Configuration, files, strings, dates, progress and device selection, shared by all packages."""
