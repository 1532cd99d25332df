"""What the server and the devices both need of Flower."""
