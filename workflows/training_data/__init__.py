"""Preparation of the real images on which the shipped models are trained."""
