"""Support modules for the benchmark scripts."""
