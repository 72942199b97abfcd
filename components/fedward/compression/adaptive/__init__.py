"""`adaptive`: fedward's own codec."""

from fedward.compression.adaptive.codec import LARGE_MODEL, Adaptive

__all__ = ["LARGE_MODEL", "Adaptive"]
