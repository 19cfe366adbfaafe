"""Simulated scans of wheat plants, with every ear labeled."""
