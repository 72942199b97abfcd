"""Tells people and programs, by e-mail and by webhook, what needs attention. The service and the sites share it."""
