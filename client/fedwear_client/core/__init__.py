"""A device admits an instruction, has a backend compute it, and releases the result."""
