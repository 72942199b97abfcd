"""Who may connect: certificates, their revocation, and what both ends say before FLARE begins."""
