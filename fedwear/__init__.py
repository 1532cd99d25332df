"""Federated, private, self-supervised learning for wearable sensors."""
