"""The second aggregator: a small service that another organisation runs."""
