"""A run's scores, and the files that it leaves."""
