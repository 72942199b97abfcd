"""The server's side of browsers that take part from a browser. The admin service carries their requests."""
