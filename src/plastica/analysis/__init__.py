"""Measurements of a fitted model beyond its scores, for the report. None of them changes the model."""
