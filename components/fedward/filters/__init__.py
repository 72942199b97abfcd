"""FLARE filters: what happens to a reply on its way out of a site."""

from fedward.filters.compression import CompressionFilter

__all__ = ["CompressionFilter"]
