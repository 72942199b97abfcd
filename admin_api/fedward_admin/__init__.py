"""The home of the central service. It has no public names yet."""
