"""The app that `flwr run simulation` runs."""
