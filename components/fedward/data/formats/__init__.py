"""From the bytes of a file to arrays or cells: one module for each file format."""
