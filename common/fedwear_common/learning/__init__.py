"""Encoders, heads, objectives and model files."""
