"""Runs: submitting and supervising them, and their ledgers, totals and files."""
