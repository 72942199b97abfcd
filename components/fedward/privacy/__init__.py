"""Differential privacy and secure aggregation, as mathematics: no file, message or FLARE."""
