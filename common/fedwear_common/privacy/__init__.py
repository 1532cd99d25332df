"""Mechanisms, events and their price."""
