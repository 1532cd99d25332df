"""Ways to host many simulated devices."""
