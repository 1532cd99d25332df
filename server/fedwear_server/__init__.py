"""A study: its stages, aggregation, checkpoints and reports."""
