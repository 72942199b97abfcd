"""Codecs, and the feedback and pacing around them."""
