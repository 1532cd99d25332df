"""A study: its design, its schedule and its stages."""
