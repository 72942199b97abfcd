"""How updates are weighed, combined and applied, and a file for each method that does more."""
