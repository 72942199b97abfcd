"""A study on one machine, in FLARE's simulator."""
