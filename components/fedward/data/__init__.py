"""Finding, reading, checking, splitting and preparing a site's images."""
