"""Linear classifiers on streamed features."""
