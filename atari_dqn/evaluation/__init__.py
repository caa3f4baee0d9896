"""Evaluation episodes and scores. Nothing here imports TF-Agents, which is slow to load."""
