"""Wheat ears in 3D scans, after Reena et al. (VISAPP 2025)."""
