"""Tells people and programs, by e-mail and by webhook, when a run or a certificate needs attention."""
