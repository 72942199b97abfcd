"""The cryptography of a sum of integer vectors, of which the server learns only the total."""
