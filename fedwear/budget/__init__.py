"""A privacy budget before a run, and what was spent after it."""
