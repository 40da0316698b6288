"""Folds and scores. Nothing here knows how a model is trained."""
