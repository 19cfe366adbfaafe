"""Recomputation of a flight's result after the user has edited it, without the network."""

from fieldpheno.pipeline.update.flight import update_flight

__all__ = ["update_flight"]
