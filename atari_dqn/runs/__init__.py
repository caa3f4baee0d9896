"""The run directory and its file formats."""
