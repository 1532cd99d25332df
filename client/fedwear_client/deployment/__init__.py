"""A real device: its folder, its owner's consent, and its connection to the server."""
