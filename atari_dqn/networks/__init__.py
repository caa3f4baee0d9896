"""Keras 3 models, and their adapter for TF-Agents."""
