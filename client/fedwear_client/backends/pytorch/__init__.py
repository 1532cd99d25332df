"""What a device computes for each kind of instruction."""
