"""The run folder: its manifest, its weights and its checkpoints. docs/runs.md describes the format."""
