"""The training loops, the fitted model and its run folder. Nothing here prints."""
