"""The audit log, and the verification of all that the service has recorded."""
