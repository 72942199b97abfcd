"""Metrics that add up across sites, and the views of a run's ledger."""
