"""What a hospital owns and runs: its dataset registry, its state and its side of a study."""
