"""The server's side of Flower."""
