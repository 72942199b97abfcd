"""A trained model put to use: predictions, pictures that explain them, and exports to other runtimes."""
