"""A linear head on a frozen backbone's features, found from sums over the sites. Arrays in, arrays out."""
