"""What every resource shares. Nothing here imports a resource."""
