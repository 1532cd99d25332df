"""A study's privacy budget, and the statement of what it spent."""
