"""The admin service, its dashboard and its client. Only the service needs the `admin` extra."""
