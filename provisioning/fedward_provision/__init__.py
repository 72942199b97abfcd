"""The home of provisioning. It has no public names yet."""
