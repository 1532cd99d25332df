"""Data sets, split by subject."""
