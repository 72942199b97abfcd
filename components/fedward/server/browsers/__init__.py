"""The server's side of clinics that take part from a browser. The admin service carries their requests."""
