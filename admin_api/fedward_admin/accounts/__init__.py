"""Users, their passwords, tokens and sessions, and which role may use which route."""
