"""The page from which a clinic with only a browser labels, trains and sends updates, and the routes behind it."""
