"""Training programs that were run on real cards, rebuilt."""
