"""Tasks, their vector environments, and the adapters for TF-Agents."""
