"""Statistics and scores: arrays in, numbers out."""
