"""Data sets split by subject, and ways to host many subjects."""
