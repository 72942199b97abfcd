"""FLARE filters: what happens to a reply on its way out of a site."""

from fedward.filters.outbound import CompressionFilter, PolicyFilter, PrivacyFilter

__all__ = ["CompressionFilter", "PolicyFilter", "PrivacyFilter"]
