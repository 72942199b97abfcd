"""How updates are weighed, combined and applied."""
