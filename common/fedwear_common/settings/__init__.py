"""A study's settings: their schema, the recipes, and how the layers combine."""
