"""Simulated fields with ground-truth leaves and plants. A run never imports this package."""
