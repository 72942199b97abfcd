"""The `fedward` command: it parses, calls and prints."""
