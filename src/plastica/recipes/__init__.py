"""Recipes: TOML files that describe a network and its training. Only `builder` imports torch."""
