"""The score that a private study can expect, from studies on a pilot's people."""
