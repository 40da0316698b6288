"""The stages of a fit, the loop that runs them, and the one gradient loop."""
