"""Sensors, views and fixed features."""
