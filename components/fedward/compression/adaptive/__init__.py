"""`adaptive`: fedward's own codec."""

from fedward.compression.adaptive.codec import Adaptive

__all__ = ["Adaptive"]
